"""The estate's way in: FastAPI, which calls the orders service with aiohttp."""

import os

import aiohttp
from fastapi import FastAPI, Response

app = FastAPI()


@app.post("/checkout/{item}")
async def checkout(item: str):
    url = f"{os.environ['ORDERS_URL']}/orders/{item}"
    async with aiohttp.ClientSession() as session, session.post(url) as answer:
        return Response(status_code=answer.status)
