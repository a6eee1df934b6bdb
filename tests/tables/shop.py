"""A small shop of four tables, with a label that follows from each customer's past orders."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2020-01-01")


def shop(seed=0, customers=40, orders=300):
    """A declaration as a dict of frames. Customers 1, 3, 5... buy the dear products."""
    rng = np.random.default_rng(seed)
    buyer = rng.integers(customers, size=orders)
    day = START + pd.to_timedelta(rng.integers(100, size=orders), "D")
    product = 2 * rng.integers(5, size=orders) + buyer % 2
    asked = pd.DataFrame(
        [(c, START + pd.Timedelta(days=d)) for d in (20, 40, 60, 70, 90) for c in range(customers)],
        columns=["customerId", "date"],
    )
    frames = {
        "customers": {
            "customerId": range(customers),
            "born": START - pd.to_timedelta(rng.integers(7000, 20000, customers), "D"),
        },
        "products": {"productId": range(10), "price": [1.5, 9.5] * 5},
        "orders": {
            "orderId": range(orders),
            "customerId": buyer,
            "date": day,
            "total": rng.normal(10, 2, orders),
            "paid_by": rng.choice(["card", "cash"], orders),
        },
        "items": {"orderId": range(orders), "productId": product, "count": rng.random(orders)},
    }
    tables = {
        "customers": {"key": "customerId"},
        "products": {"key": "productId"},
        "orders": {"key": "orderId", "links": {"customerId": "customers"}, "time": "date"},
        "items": {"links": {"orderId": "orders", "productId": "products"}, "time": "orderId.date"},
    }
    rows = asked.assign(likes=np.where(asked.customerId % 2, "dear", "cheap"))
    return {
        "tables": {n: {"file": pd.DataFrame(frames[n]), **spec} for n, spec in tables.items()},
        "target": {"table": "customers", "file": rows, "label": "likes", "time": "date"},
    }


def frame(graph, name):
    return graph["target"]["file"] if name == "target" else graph["tables"][name]["file"]
