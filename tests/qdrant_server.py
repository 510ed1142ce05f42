"""Qdrant's own engine, as `qdrant-edge-py` embeds it, behind the few REST routes that caselore calls.

Storage, payload indexes, filters, conditional writes and scoring are the engine's. The routes are not, and neither are
the refusals, which follow Qdrant Cloud's published limits. There is no cluster.
"""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import qdrant_edge as edge
from qdrant_client import QdrantClient, models

REQUEST_BYTES = 32 << 20
PAYLOAD_INDEXES = 100
_DONE = {"operation_id": 0, "status": "completed"}
_MODES = {"insert_only": edge.UpdateMode.InsertOnly, "update_only": edge.UpdateMode.UpdateOnly}


class RefusedError(Exception):
    """Its arguments are an HTTP status and a message."""


class Server:
    """With `replica_lost`, it refuses what a cluster would while the permanent leader is down."""

    def __init__(self, folder):
        self.most_collections, self.replica_lost = 1000, False
        self._folder, self._collections, self._lock = folder, {}, threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.answer = self._answer
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        for name in list(self._collections):
            self._collections.pop(name).remove()

    def _answer(self, method, url, body):
        if len(body) > REQUEST_BYTES:
            raise RefusedError(400, f"JSON payload ({len(body)} bytes) is larger than allowed")
        options = dict(parse_qsl(urlsplit(url).query))
        if self.replica_lost and (options.get("ordering") == "strong" or "consistency" in options):
            raise RefusedError(500, "The replica set does not have enough active replicas")
        _, _, name, route = [*urlsplit(url).path.split("/", 3), "", ""][:4]
        with self._lock:
            return self._route(method, name, route, json.loads(body or "{}"))

    def _route(self, method, name, route, request):
        if not name:
            return {"collections": [{"name": name} for name in self._collections]}
        if route == "exists":
            return {"exists": name in self._collections}
        if (method, route) == ("PUT", ""):
            if name in self._collections:
                raise RefusedError(409, f"Collection `{name}` already exists!")
            if len(self._collections) >= self.most_collections:
                raise RefusedError(400, f"Max collections limit reached: {self.most_collections}")
            self._collections[name] = _Collection(self._folder / name, request)
            return True
        if method == "DELETE":
            return name in self._collections and self._collections.pop(name).remove()
        if name not in self._collections:
            raise RefusedError(404, f"Collection `{name}` doesn't exist!")
        return getattr(self._collections[name], "_".join([method.lower(), *filter(None, route.split("/"))]))(request)


class _Collection:
    def __init__(self, folder, request):
        folder.mkdir(parents=True)
        dense = {
            name: edge.EdgeVectorParams(
                params["size"],
                edge.Distance.Cosine,
                params["on_disk"],
                edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim) if "multivector_config" in params else None,
            )
            for name, params in request["vectors"].items()
        }
        sparse = {name: edge.EdgeSparseVectorParams(on_disk=True) for name in request["sparse_vectors"]}
        self._shard = edge.EdgeShard.create(str(folder), edge.EdgeConfig(dense, sparse, on_disk_payload=True))
        self._folder, self._vectors, self._indexed = folder, request["vectors"], set()

    def remove(self):
        self._shard.close()
        shutil.rmtree(self._folder)
        return True

    def get(self, _):
        # The client's local mode supplies the many settings that a description must have.
        client = QdrantClient(":memory:")
        client.create_collection("c", {name: models.VectorParams(**params) for name, params in self._vectors.items()})
        return client.get_collection("c").model_dump(mode="json")

    def put_index(self, request):
        name, kind = request["field_name"], request["field_schema"]
        if len(self._indexed | {name}) > PAYLOAD_INDEXES:
            raise RefusedError(400, f"Reached maximum number of payload indexes: {PAYLOAD_INDEXES}")
        self._indexed.add(name)
        kind = getattr(edge.PayloadSchemaType, "Integer" if kind == "bool" else kind.title())
        return self._update(edge.UpdateOperation.create_field_index(name, kind))

    def put_points(self, request):
        points = [
            edge.Point(
                point["id"],
                {name: _vector(vector) for name, vector in point["vector"].items()},
                {key: _number_if_bool(value) for key, value in point["payload"].items()},
            )
            for point in request["points"]
        ]
        condition, mode = self._filter(request.get("update_filter")), _MODES.get(request.get("update_mode"))
        return self._update(edge.UpdateOperation.upsert_points(points, condition, mode))

    def post_points_delete(self, request):
        return self._update(edge.UpdateOperation.delete_points_by_filter(self._filter(request["filter"])))

    def post_points(self, request):
        return [_record(point) for point in self._shard.retrieve(request["ids"], True, False)]

    def post_points_scroll(self, request):
        order = request.get("order_by") and edge.OrderBy(request["order_by"]["key"], edge.Direction.Desc)
        among = self._filter(request.get("filter"))
        points, _ = self._shard.scroll(
            edge.ScrollRequest(None, request["limit"], among, request["with_payload"], False, order)
        )
        return {"points": list(map(_record, points))}

    def post_points_query(self, request):
        prefetches = [edge.Prefetch(**self._search(search)) for search in request.get("prefetch", ())]
        query = edge.QueryRequest(**self._search(request), prefetches=prefetches, with_payload=request["with_payload"])
        return {"points": [_record(point) | {"score": point.score, "version": 0} for point in self._shard.query(query)]}

    def _update(self, operation):
        self._shard.update(operation)
        return _DONE

    def _search(self, request):
        query = request["query"]
        if "formula" in query:
            query = edge.Formula(_expression(query["formula"]), query["defaults"])
        else:
            vector = query["nearest"] if isinstance(query, dict) and "nearest" in query else query
            query = edge.Query.Nearest(_vector(vector), request["using"])
        return {"limit": request["limit"], "query": query, "filter": self._filter(request.get("filter"))}

    def _filter(self, given, prefix=""):
        if given is None:
            return None
        return edge.Filter(
            **{clause: [self._condition(test, prefix) for test in tests] for clause, tests in given.items()}
        )

    def _condition(self, test, prefix):
        if nested := test.get("nested"):
            return edge.NestedCondition(nested["key"], self._filter(nested["filter"], f"{nested['key']}[]."))
        if "key" not in test:
            return self._filter(test, prefix)
        if prefix + test["key"] not in self._indexed:
            raise RefusedError(400, f"Index required but not found for {test['key']}")
        if "range" in test:
            return edge.FieldCondition(test["key"], range=edge.RangeFloat(**test["range"]))
        match = test["match"]
        match = edge.MatchAny(match["any"]) if "any" in match else edge.MatchValue(_number_if_bool(match["value"]))
        return edge.FieldCondition(test["key"], match)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _respond(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            status, answer = 200, {"status": "ok", "result": self.server.answer(self.command, self.path, body)}
        except RefusedError as refusal:
            status, answer = refusal.args[0], {"status": {"error": refusal.args[1]}}
        encoded = json.dumps(answer | {"time": 0}).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_PUT = do_POST = do_DELETE = _respond

    def log_message(self, *_):
        pass


def _number_if_bool(value):
    """The engine's Python binding does not keep a bool apart from a number."""
    return int(value) if isinstance(value, bool) else value


def _vector(given):
    return edge.SparseVector(**given) if isinstance(given, dict) else given


def _expression(given):
    if isinstance(given, dict):
        ((operator, terms),) = given.items()
        return getattr(edge.Expression, operator.title())(list(map(_expression, terms)))
    return edge.Expression.Variable(given) if isinstance(given, str) else edge.Expression.Constant(given)


def _record(point):
    return {"id": str(point.id), "payload": point.payload}
