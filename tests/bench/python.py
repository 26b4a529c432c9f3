#!/usr/bin/env python3
"""Times the Python package on a scratch token, beside PyJWT with cryptography on one core and on all.

It needs the gpuhsm command in PATH. Unless told otherwise, it fails if RSA does not run on a CUDA GPU.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, byref, c_char, c_uint64, c_ulong, c_void_p, sizeof

import cryptography
import gpuhsm
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_der_public_key

CORES = len(os.sched_getaffinity(0))
KEY_TYPES = {"RS256": "rsa", "ES256": "ec", "EdDSA": "ed25519"}
PEERS = jwt.algorithms.get_default_algorithms()
CALLERS = 1000
MILLION = 1_000_000


class Status(Structure):
    """The start of struct gpuhsm_status, and room for the rest."""

    _fields_ = (("size", c_ulong), ("cpu", c_uint64), ("gpu", c_uint64), ("rest", c_char * 8192))


class Functions(Structure):
    _fields_ = (
        ("version", c_ulong),
        ("size", c_ulong),
        ("get_status", CFUNCTYPE(c_ulong, c_ulong, POINTER(Status))),
    )


class Interface(Structure):
    _fields_ = (("name", c_void_p), ("functions", POINTER(Functions)))


def gpu_signatures():
    """So far, by the module's own count."""
    found, status = POINTER(Interface)(), Status(sizeof(Status))
    module = CDLL(os.environ.get("GPUHSM_MODULE") or "libgpuhsm.so")
    module.C_GetInterface(b"Vendor gpuhsm", None, byref(found), c_ulong(0))
    if found[0].functions[0].get_status(0, status) != 0:
        sys.exit("the module gave no status")
    return status.gpu


def messages_of(count):
    return [b"%200d" % number for number in range(count)]


def peer_rate(algorithm, seconds):
    """Of PyJWT's signing step alone, with the key loaded: the same work as a message of sign_many."""
    key = {
        "RS256": lambda: rsa.generate_private_key(65537, 2048),
        "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate,
    }[algorithm]()
    [message] = messages_of(1)

    def count_signatures(counts):
        ready.wait()
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            PEERS[algorithm].sign(message, key)
            count += 1
        counts.put(count / elapsed)

    rates, forking = [], multiprocessing.get_context("fork")
    for processes in (1, CORES):
        ready, counts = forking.Barrier(processes), forking.SimpleQueue()
        for _ in range(processes):
            forking.Process(target=count_signatures, args=(counts,)).start()
        rates.append(sum(counts.get() for _ in range(processes)))
    return rates


def lists(key, algorithm, messages, seconds):
    """Returns the number signed, and some pairs of message and signature. So does callers."""
    count, end = 0, time.perf_counter() + seconds
    while not count or time.perf_counter() < end:
        step = max(1, len(messages) // 100)
        samples = key.sign_many(messages, algorithm)[::step]
        count += len(messages)
    return count, zip(messages[::step], samples, strict=True)


def callers(key, algorithm, messages, seconds):
    async def call(message, end):
        count = 0
        while not count or time.perf_counter() < end:
            signature = await key.sign_async(message, algorithm)
            count += 1
        return count, (message, signature)

    async def call_all():
        end = time.perf_counter() + seconds
        return await asyncio.gather(*(call(message, end) for message in messages[:CALLERS]))

    counts, samples = zip(*asyncio.run(call_all()), strict=True)
    return sum(counts), samples


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def measure_memory(key, count):
    """It must come before the other loads, since the system keeps only the highest peak."""
    key.sign_many(messages_of(count // 16), "RS256")
    before = resident_bytes()
    messages = messages_of(count)
    signatures = key.sign_many(messages, "RS256")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    size = sum(sys.getsizeof(items) + sum(map(sys.getsizeof, items)) for items in (messages, signatures))
    print(
        f"Memory for {count:,} messages by RS256: {peak / 2**20:.0f} MiB at the peak, "
        f"{peak / size:.2f} times the {size / 2**20:.0f} MiB of inputs and results"
    )


def measure(options):
    status = subprocess.run(["gpuhsm", "status", "--json"], stdout=subprocess.PIPE)
    if status.returncode != 0:
        sys.exit("CUDA cannot run here; --cpu measures without it")
    subprocess.run(["gpuhsm", "init", "--token", "bench"], check=True, stdout=subprocess.PIPE)
    for kind in KEY_TYPES.values():
        subprocess.run(
            ["gpuhsm", "generate", "--label", kind, "--type", kind], check=True, stdout=subprocess.PIPE
        )
    # Before this process has threads or a GPU, since these fork.
    peers = {algorithm: peer_rate(algorithm, options.seconds) for algorithm in KEY_TYPES}

    print(f"{json.loads(status.stdout)['gpu'] or 'No GPU'}, {CORES} cores, Python {sys.version.split()[0]}")
    print(
        f"PyJWT {jwt.__version__}, cryptography {cryptography.__version__}; RSA-2048; messages of 200 bytes"
    )
    token = gpuhsm.open()
    if options.messages >= MILLION:  # or the login's memory is the peak
        measure_memory(token.key("rsa"), options.messages)
    messages = messages_of(max(options.messages, CALLERS))
    loads = [(f"{algorithm}, lists", lists, algorithm) for algorithm in KEY_TYPES]
    loads.append((f"RS256, {CALLERS:,} asyncio callers", callers, "RS256"))
    print(f"{'Load':29} {'A second':>10} {'CPU ns each':>11} Ran on {'PyJWT, 1 core':>13} {'All cores':>10}")
    for name, load, algorithm in loads:
        key = token.key(KEY_TYPES[algorithm])
        load(key, algorithm, messages[: len(messages) // 16 + 1], 0)
        on_gpu, start, cpu_start = gpu_signatures(), time.perf_counter(), time.process_time()
        count, samples = load(key, algorithm, messages, options.seconds)
        elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu_start
        on_gpu = gpu_signatures() - on_gpu

        public = load_der_public_key(key.public_key)
        if not options.stub and not all(PEERS[algorithm].verify(m, public, s) for m, s in samples):
            sys.exit(f"{name}: a signature is wrong")
        if algorithm == "RS256" and on_gpu < count and not (options.cpu or options.stub):
            sys.exit(f"{name}: the GPU made only {on_gpu} of {count} signatures")
        engine = "stub" if options.stub else "GPU" if on_gpu >= count else "both" if on_gpu else "CPU"
        one, every = peers[algorithm]
        rates = f"{count / elapsed:10,.0f} {cpu / count * 1e9:11,.0f}"
        print(f"{name:29} {rates} {engine:6} {one:13,.0f} {every:10,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="use no GPU")
    parser.add_argument(
        "--stub", metavar="FILE", help="time the package alone, on a module that signs nothing"
    )
    parser.add_argument("--messages", type=int, default=MILLION, help="in each list")
    parser.add_argument("--seconds", type=float, default=1, help="for each load, at least")
    options = parser.parse_args()
    if options.stub:
        os.environ["GPUHSM_MODULE"] = options.stub
    with tempfile.TemporaryDirectory() as store:
        os.environ.update(
            GPUHSM_CONF=os.devnull,
            GPUHSM_ENGINE="cpu" if options.cpu or options.stub else "cuda",
            GPUHSM_PIN="bench",
            GPUHSM_SO_PIN="bench-so",
            GPUHSM_SOCKET="none",
            GPUHSM_STORE=store,
        )
        measure(options)


if __name__ == "__main__":
    main()
