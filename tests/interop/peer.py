"""A grpcio server and client for testbed.Echo. Messages stay encoded, so no protoc is needed."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

OPTIONS = [("grpc.enable_http_proxy", 0)]


def note(text):
    return b"\n" + bytes([len(text)]) + text.encode()


def serve():
    """Serves until standard input closes. A call's note says how to treat it."""
    hits = {}

    def unary(request, context):
        order = request[2:].decode()
        hits[order] = hits.get(order, 0) + 1
        if order == "deadline":
            return note(str(round(context.time_remaining())))
        if order == "pushback":
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "-1")])
        if hits[order] < 3:
            context.abort(grpc.StatusCode.UNAVAILABLE, f"hit {hits[order]}")
        return note(f"hit {hits[order]}")

    def upload(requests, context):
        return unary(note("".join(request[2:].decode() for request in requests)), context)

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Upload": grpc.stream_unary_rpc_method_handler(upload),
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("testbed.Echo", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"http://127.0.0.1:{port}", flush=True)
    sys.stdin.read()


def call(url):
    """Makes one call with up to four attempts, and prints its code."""
    policy = {
        "maxAttempts": 4,
        "initialBackoff": "0.01s",
        "maxBackoff": "0.01s",
        "backoffMultiplier": 1,
        "retryableStatusCodes": ["UNAVAILABLE"],
    }
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    with grpc.insecure_channel(url.removeprefix("http://"), [*OPTIONS, ("grpc.service_config", config)]) as channel:
        try:
            channel.unary_unary("/testbed.Echo/Unary")(note("hello"), timeout=20)
            print("OK")
        except grpc.RpcError as error:
            print(error.code().name)


if __name__ == "__main__":
    serve() if sys.argv[1] == "serve" else call(sys.argv[2])
