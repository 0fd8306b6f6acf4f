"""The client of the API that this server wraps. contract/openapi.yml describes that API."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import anyio
import httpx2
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, ValidationError

TIMEOUT_SECONDS = 5

Answer = TypeVar("Answer", bound=BaseModel)


@dataclass(frozen=True)
class Api:
    url: str
    key: str

    async def request(
        self, method: str, path: str, answer: type[Answer], body: Mapping[str, object] | None = None
    ) -> Answer:
        """Send one request, and never repeat it. No error shows the key or the API's own text."""
        if not self.key:
            raise ToolError("The server has no API_KEY.")
        headers = {"Authorization": f"Bearer {self.key}"}
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                async with httpx2.AsyncClient(timeout=None) as client:
                    response = await client.request(method, self.url + path, json=body, headers=headers)
        except (TimeoutError, httpx2.HTTPError):
            raise ToolError("The API did not answer.") from None
        if not response.is_success:
            raise ToolError(f"The API answered with status {response.status_code}.")
        try:
            return answer.model_validate_json(response.content, strict=True, extra="ignore")
        except ValidationError:
            raise ToolError("The API's answer could not be read.") from None
