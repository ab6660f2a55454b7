"""`merge.order_by`: giving each change its order, and finding those that came late."""
