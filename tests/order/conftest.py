import pytest

from tests.order.shop import OrderShop
from tests.support.delta import DeltaUnderTest
from tests.support.writing import Owner


@pytest.fixture
def table(tmp_path):
    return DeltaUnderTest(tmp_path / "orders")


@pytest.fixture
def own(table):
    owners = []

    def make(source=None, **destination):
        owners.append(Owner(table.destination(**destination), **(source or {})))
        return owners[-1]

    yield make
    for owner in owners:
        owner.writer.close()


@pytest.fixture
def shop(tmp_path, kafka, unique_name):
    with OrderShop(tmp_path, kafka, unique_name) as deployment:
        yield deployment
