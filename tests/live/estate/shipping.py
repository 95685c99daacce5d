"""A Celery worker, which calls the stock service with requests."""

import os

import celery
import requests

app = celery.Celery(broker=os.environ["REDIS_URL"])


@app.task(name="ship")
def ship(item):
    requests.post(f"{os.environ['STOCK_URL']}/stock/{item}", timeout=60).raise_for_status()
