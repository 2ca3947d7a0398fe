"""Sessions as the AI SDK's `useChat` speaks of them: UI messages, and streams of their chunks."""

from midturn.server.ai_sdk.routes import ChatApi

__all__ = ["ChatApi"]
