"""What routes share."""

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from tunery_service import limits
from tunery_service.service import Service

LONGEST_NAME = 256


class Strict(BaseModel):
    """A misspelt name is refused, since ignoring it would drop a limit or a filter."""

    model_config = ConfigDict(extra="forbid")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Name = Annotated[str | None, Field(max_length=LONGEST_NAME)]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE)]
Offset = Annotated[int, Query(ge=0, le=2**31)]
