"""The standard-library way to fingerprint every prefix of a capture. It checks nothing."""

import hashlib
import json
import sys

with open(sys.argv[1], "rb") as file:
    for line in file:
        running = b""
        for message in json.loads(line)["request"]["messages"]:
            running = hashlib.sha256(running + json.dumps(message, sort_keys=True).encode()).digest()
