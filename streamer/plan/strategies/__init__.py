"""The write modes, by the names that `if_table_exists` takes."""

from streamer.config.choices import WRITE_MODES
from streamer.config.destinations.base import Destination
from streamer.config.source import SourceSettings
from streamer.plan.strategies.base import WriteStrategy
from streamer.plan.strategies.change_log import Append, Replace
from streamer.plan.strategies.custom import CustomMerge
from streamer.plan.strategies.history import History
from streamer.plan.strategies.merge import Merge
from streamer.plan.strategies.soft_delete import SoftDelete

STRATEGIES: dict[str, type[WriteStrategy]] = {each.name: each for each in (Merge, Append, Replace, History)}


def register_strategy(strategy: type[WriteStrategy]) -> None:
    STRATEGIES[strategy.name] = strategy
    WRITE_MODES.append(strategy.name)


def strategy_for(destination: Destination, source: SourceSettings) -> WriteStrategy:
    if source.merge.soft_delete:
        return SoftDelete(source)
    return (CustomMerge if source.merge.is_custom else STRATEGIES[destination.if_table_exists])(source)
