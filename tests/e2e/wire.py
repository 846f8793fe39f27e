"""A client written from docs/protocol.md alone."""

import itertools
import json
import os

import msgpack
import numpy
import zmq

DEADLINE_S = 600 if os.environ.get("KERNQ_TEST_LARGE") else 60


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.error = error
        self.code = error["code"]
        self.message = error["message"]


def tensor(array, dtype=None):
    array = numpy.asarray(array, dtype)
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}


def array_of(value):
    dtype = numpy.dtype(value["dtype"]).newbyteorder("<")
    return numpy.frombuffer(value["data"], dtype).reshape(value["shape"])


def job(inputs=None, **fields):
    """A JOB. Arrays among the inputs become tensors."""
    encoded = {
        name: tensor(value) if isinstance(value, numpy.ndarray) else value
        for name, value in (inputs or {}).items()
    }
    return {"inputs": encoded, **fields}


def outputs_of(result):
    assert result["status"] == "done", result
    return {name: array_of(value) for name, value in result["outputs"].items()}


class Wire:
    """One connection. It does not resend, so use it between restarts of a broker, not across."""

    def __init__(self, endpoint, kind=zmq.DEALER, read_ahead=1000, key_file=None, routing_id=None):
        self.socket = zmq.Context.instance().socket(kind)
        self.socket.linger = 0
        self.socket.rcvhwm = read_ahead
        if routing_id:
            self.socket.routing_id = routing_id
        if key_file:
            keys = json.loads(key_file.read_text())
            self.socket.curve_publickey = keys["public_key"].encode()
            self.socket.curve_secretkey = keys["secret_key"].encode()
            self.socket.curve_serverkey = keys["broker_key"].encode()
        self.socket.connect(endpoint)
        self.refs = itertools.count(1)
        self.early_replies = {}

    def close(self):
        self.socket.close()

    def receive(self, timeout_s=DEADLINE_S):
        if not self.socket.poll(timeout_s * 1000):
            raise TimeoutError("the broker did not answer")
        return msgpack.unpackb(self.socket.recv())

    def send(self, op, **fields):
        """Gives the `ref` to pass to `reply`."""
        ref = next(self.refs)
        self.socket.send(msgpack.packb({"op": op, "ref": ref, **fields}))
        return ref

    def reply(self, ref, timeout_s=DEADLINE_S):
        while ref not in self.early_replies:
            reply = self.receive(timeout_s)
            self.early_replies[reply["ref"]] = reply
        reply = self.early_replies.pop(ref)
        if not reply["ok"]:
            raise Refused(reply["error"])
        return reply

    def ask(self, op, **fields):
        return self.reply(self.send(op, **fields))

    def submit(self, pipeline, jobs, **fields):
        return self.ask("submit", pipeline=pipeline, jobs=jobs, **fields)["ids"]

    def run(self, pipeline, jobs, **fields):
        return self._all_pages(self.ask("run", pipeline=pipeline, jobs=jobs, **fields))

    def results(self, ids, wait_ms=0):
        return self._all_pages(self.ask("results", ids=ids, wait_ms=wait_ms))

    def wait(self, ids):
        """The results, which must all be final."""
        results = self.results(ids, wait_ms=(DEADLINE_S - 5) * 1000)
        assert not [result for result in results if result["status"] in ("queued", "running")][:3]
        return results

    def _all_pages(self, reply):
        return reply["results"] + (self.results(reply["rest"]) if reply.get("rest") else [])
