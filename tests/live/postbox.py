"""An untraced queue. It answers with STATUS at once, and delivers the request 2 s later."""

import asyncio
import os

import httpx
from fastapi import BackgroundTasks, FastAPI, Request, Response

app = FastAPI()
client = httpx.AsyncClient(trust_env=False)


async def deliver(headers):
    await asyncio.sleep(2)
    await client.get(os.environ["DELIVER_TO"], headers=headers)


@app.get("/")
async def accept(request: Request, tasks: BackgroundTasks, response: Response):
    tasks.add_task(deliver, dict(request.headers))
    response.status_code = int(os.environ["STATUS"])
    return {"status": 200}
