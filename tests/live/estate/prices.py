"""A gRPC server that keeps its prices in Redis."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import redis

cache = redis.Redis.from_url(os.environ["REDIS_URL"])
cache.set("book", 5)
get = grpc.unary_unary_rpc_method_handler(lambda item, _: cache.get(item) or b"0")
server = grpc.server(ThreadPoolExecutor(2))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("shop.Prices", {"Get": get})])
server.add_insecure_port(os.environ["PRICES_ADDRESS"])
server.start()
server.wait_for_termination()
