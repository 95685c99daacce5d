"""The shop's services. Nothing here knows that a clock is wrong."""

import asyncio
import contextlib
import json
import random
import urllib.request
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

import httpx
from fastapi import FastAPI, Header

import causaltrace
from causaltrace_demo.fleet import Peers

_REFUND_PATIENCE_S = 0.3
_SLOW_REFUND_S = 0.8
_POLL_S = 0.5


class Shop:
    """Builds one service, given where the others are and this host's clock."""

    def __init__(self, peers: Peers, clock: Callable[[], int]) -> None:
        self._peers = peers
        self._clock = clock
        self._client = httpx.AsyncClient(trust_env=False, timeout=30)
        self._untraced = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def frontend(self) -> FastAPI:
        app = FastAPI()

        @app.get("/browse")
        async def browse(q: str = "") -> dict[str, list[str]]:
            hits, products = await asyncio.gather(
                self._call("GET", "search", "/search", params={"q": q}),
                self._call("GET", "catalog", "/products"),
            )
            return {"hits": hits, "products": products}

        @app.post("/checkout")
        async def checkout(order: int) -> None:
            await self._call("GET", "catalog", "/products")
            await self._call("POST", "payments", f"/charges/{order}")
            await self._call("POST", "shipping", f"/parcels/{order}")
            await self._broker(
                "put", {"order": order, "headers": causaltrace.send_message("orders")}
            )

        @app.put("/profiles/{user}")
        async def save_profile(user: int, address: str, card: str) -> None:
            await self._call("PUT", "shipping", f"/addresses/{user}", params={"address": address})
            await self._call("PUT", "payments", f"/cards/{user}", params={"card": card})

        @app.post("/refunds/{order}")
        async def refund(order: int) -> None:
            path = f"/refunds/{order}"
            try:
                await self._call("POST", "payments", path, timeout=_REFUND_PATIENCE_S)
            except httpx.TimeoutException:
                await self._call("POST", "payments", path, headers={"retry": "true"})

        return app

    def catalog(self) -> FastAPI:
        app = FastAPI()

        @app.get("/products")
        async def products() -> list[str]:
            return list(await self._call("GET", "storage", "/products"))

        return app

    def search(self) -> FastAPI:
        app = FastAPI()

        @app.get("/search")
        async def search(q: str) -> list[str]:
            products = await self._call("GET", "catalog", "/products")
            await _work()
            return [product for product in products if q in product]

        return app

    def payments(self) -> FastAPI:
        app = FastAPI()

        @app.post("/charges/{order}")
        async def charge(order: int) -> None:
            await self._call("GET", "storage", f"/profiles/{order}")
            await _work()

        @app.post("/refunds/{order}")
        async def refund(order: int, retry: Annotated[bool, Header()] = False) -> None:
            """The first attempt outlasts the frontend's patience, but still pays out."""
            await asyncio.sleep(0 if retry else _SLOW_REFUND_S)
            causaltrace.mark("refund paid")

        @app.put("/cards/{user}")
        async def set_card(user: int, card: str) -> None:
            await self._update_profile(user, card=card)

        return app

    def shipping(self) -> FastAPI:
        app = FastAPI()

        @app.post("/parcels/{order}")
        async def ship(order: int) -> None:
            await asyncio.gather(
                self._call("GET", "storage", f"/profiles/{order}"),
                self._call("GET", "catalog", "/products"),
            )
            await _work()

        @app.put("/addresses/{user}")
        async def set_address(user: int, address: str) -> None:
            await self._update_profile(user, address=address)

        return app

    def mailer(self) -> FastAPI:
        @contextlib.asynccontextmanager
        async def lifespan(app: FastAPI) -> AsyncIterator[None]:
            consumer = asyncio.create_task(self._mail_receipts())
            yield
            consumer.cancel()

        return FastAPI(lifespan=lifespan)

    def reports(self) -> FastAPI:
        """It calls nobody and nobody calls it, so only its probes can show its clock."""
        return FastAPI()

    async def _mail_receipts(self) -> None:
        while True:
            # Under compose, storage may start after us.
            with contextlib.suppress(OSError, httpx.TransportError):
                if batch := await self._broker("take", {}):
                    with causaltrace.receive_messages("orders", *(m["headers"] for m in batch)):
                        await self._call("GET", "catalog", "/products")
                        for message in batch:
                            await self._call("GET", "storage", f"/profiles/{message['order']}")
                            causaltrace.mark("receipt mailed")
            await asyncio.sleep(_POLL_S)

    async def _update_profile(self, user: int, **fields: str) -> None:
        row = await self._call("GET", "storage", f"/profiles/{user}")
        row = {"fields": row["fields"] | fields, "at_ns": self._clock()}
        causaltrace.mark_write(f"user/{user}", at=row["at_ns"])
        await self._call("PUT", "storage", f"/profiles/{user}", json=row)

    async def _call(self, method: str, service: str, path: str, **options: Any) -> Any:
        response = await self._client.request(method, self._peers[service] + path, **options)
        return response.raise_for_status().json()

    async def _broker(self, action: str, body: dict[str, Any]) -> Any:
        """Like a real broker's client this is not traced: only the messages carry stamps."""

        def exchange() -> Any:
            request = urllib.request.Request(
                f"{self._peers['storage']}/queue/{action}",
                json.dumps(body).encode(),
                {"content-type": "application/json"},
            )
            with self._untraced.open(request, timeout=30) as response:
                return json.load(response)

        return await asyncio.to_thread(exchange)


async def _work() -> None:
    await asyncio.sleep(random.uniform(0.002, 0.012))
