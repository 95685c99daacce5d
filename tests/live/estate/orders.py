"""Flask under gunicorn: it asks for a price over gRPC, stores the order and queues a task."""

import os

import celery
import flask
import grpc
import sqlalchemy
from opentelemetry import trace

app = flask.Flask(__name__)
queue = celery.Celery(broker=os.environ["REDIS_URL"])
database = sqlalchemy.create_engine(os.environ["DATABASE_URL"].replace("://", "+psycopg://"))
prices = grpc.insecure_channel(os.environ["PRICES_ADDRESS"]).unary_unary("/shop.Prices/Get")


@app.post("/orders/<item>")
def order(item):
    with trace.get_tracer("orders").start_as_current_span("price the order"):
        price = 100 // int(prices(item.encode(), wait_for_ready=True))
    with database.connect() as connection:
        connection.execute(sqlalchemy.text("SELECT :price AS ordered"), {"price": price})
    queue.send_task("ship", [item])
    return "", 201
