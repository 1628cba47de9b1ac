"""A stand-in for AWS on loopback: it hands out a role's keys, and serves a bucket to requests that they have signed."""

import hashlib
import hmac
import json
import re
import secrets
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.deployment.rig.network import http_server

_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)")
_MODIFIED = "Mon, 01 Jan 2024 00:00:00 GMT"


class Aws:
    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self.keys: dict[str, dict[str, str]] = {}
        self.expired: set[str] = set()
        # The keys that have been handed out expire as the next request with this method arrives.
        self.expire_at = ""
        self._parts: dict[str, dict[int, bytes]] = {}

    def serving(self):
        return http_server(self._answer)

    @staticmethod
    def variables(url: str) -> dict[str, str]:
        """As a container with a role has them. With these, AWS's chain asks nothing but the stand-in."""
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/credentials",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": "us-east-1",
        }

    def issue(self) -> dict[str, str]:
        keys = {"AccessKeyId": f"ASIA{secrets.token_hex(8)}", "SecretAccessKey": secrets.token_hex(20)}
        self.keys[keys["AccessKeyId"]] = keys = {**keys, "Token": f"canary{secrets.token_hex(8)}"}
        return {**keys, "Expiration": "2100-01-01T00:00:00Z"}

    def _answer(self, request, body):
        if request.path == "/credentials":
            return 200, json.dumps(self.issue()).encode()
        if request.command == self.expire_at:
            self.expired, self.expire_at = set(self.keys), ""
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if not (key_id := self._signer(request, url.path, query)):
            return 403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>"
        if key_id in self.expired:
            token = self.keys[key_id]["Token"]
            return 400, f"<Error><Code>ExpiredToken</Code><Token-0>{token}</Token-0></Error>".encode()
        return self._bucket(request, unquote(url.path), query, body)

    def _signer(self, request, path, query):
        if not (found := _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))):
            return None
        key_id, scope, names, signature = found.groups()
        canonical = (
            *(request.command, path, "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))),
            "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
            *(names, request.headers["x-amz-content-sha256"]),
        )
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{self.keys[key_id]['SecretAccessKey']}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        has_token = request.headers["x-amz-security-token"] == self.keys[key_id]["Token"]
        return key_id if has_token and key.hex() == signature else None

    def _bucket(self, request, path, query, body):
        headers = {"ETag": '"1"', "Last-Modified": _MODIFIED}
        match request.command:
            case "PUT" if "partNumber" in query:
                self._parts[path][int(query["partNumber"])] = body
            case "PUT":
                self.objects[path] = body
            case "POST" if "uploads" in query:
                self._parts[path] = {}
                return 200, b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
            case "POST":
                self.objects[path] = b"".join(part for _, part in sorted(self._parts.pop(path).items()))
                return 200, b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>"
            case _ if path not in self.objects:
                return 404, b""
            case "GET" if span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
                return 206, self.objects[path][int(span[1]) : int(span[2]) + 1], headers
            case _:
                return 200, self.objects[path], headers
        return 200, b"", headers
