"""Defines dbt's `model.batch`."""

from datetime import datetime

from lakemill_planner.render.renderer import Renderer

_ID_FORMATS = {"hour": "%Y%m%dT%H", "day": "%Y%m%d", "month": "%Y%m", "year": "%Y"}


class ModelBatch:
    """Tells a microbatch model's template of its batch. A template that asks is rendered in the run, for each batch."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    @property
    def event_time_start(self) -> datetime:
        return self._renderer.inquiry.batch().start

    @property
    def event_time_end(self) -> datetime:
        return self._renderer.inquiry.batch().end

    @property
    def id(self) -> str:
        size = str(self._renderer.current.settings.get("batch_size")).lower()
        return self.event_time_start.strftime(_ID_FORMATS.get(size, ""))

    def get(self, name: str, default: object = None) -> object:
        return getattr(self, name) if name in ("id", "event_time_start", "event_time_end") else default
