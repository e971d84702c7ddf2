"""What routes share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from tunery_service import limits
from tunery_service.service import Service

LONGEST_NAME = 256


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE)]
Offset = Annotated[int, Query(ge=0, le=2**31)]
