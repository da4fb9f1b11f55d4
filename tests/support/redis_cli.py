"""Reads and writes the test Redis without weir, through `redis-cli`."""

import json
import subprocess

from tests.support import weir
from tests.support.stores import PASSWORD, Store

DUMP = """local found = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  local is_hash = redis.call('TYPE', key).ok == 'hash'
  local name = key:sub(#ARGV[1] + 1)
  found[name] = is_hash and redis.call('HGETALL', key) or redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
end
return cjson.encode(found)"""


def cli(redis: Store, *words: str) -> str:
    command = ["redis-cli", "-e", "--raw", "-h", "127.0.0.1", "-p", str(redis.port), *words]
    env = weir.environment({"REDISCLI_AUTH": PASSWORD})
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", check=True).stdout


def dump(redis: Store, prefix: str, database: int = 0) -> dict[str, dict[str, str]]:
    """Each hash's fields or each set's scores, by what follows the prefix in its key."""
    found = json.loads(cli(redis, "-n", str(database), "EVAL", DUMP, "0", prefix))
    return {key: dict(zip(pairs[::2], pairs[1::2], strict=True)) for key, pairs in found.items()}
