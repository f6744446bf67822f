"""A stand-in for a billing service, to try the pipeline with: `python billing.py [PORT]`."""

import sys

from aiohttp import web


class Billing:
    def __init__(self) -> None:
        self.charges: dict[str, str] = {}
        self.calls = 0
        self.app = web.Application()
        self.app.add_routes([web.get("/health", self.health), web.post("/charges", self.charge)])

    async def health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def charge(self, request: web.Request) -> web.Response:
        self.calls += 1
        order, key = await request.json(), request.headers["Idempotency-Key"]
        if order["cents"] <= 0:
            return web.json_response({"error": "the amount must be positive"}, status=422)
        if key not in self.charges:
            self.charges[key] = f"ch_{len(self.charges) + 1}"
            print(f"Charged {order['cents']} cents for order {order['id']}", flush=True)
        return web.json_response({"charge": self.charges[key]}, status=201)


if __name__ == "__main__":
    web.run_app(Billing().app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8099)
