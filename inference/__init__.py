"""Model providers behind one call."""

from inference.abort import Abort
from inference.calling import call_model
from inference.conversation import (
    AssistantMessage,
    Endpoint,
    Message,
    Reply,
    Request,
    Stop,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from inference.errors import Aborted, ContextOverflow, ModelError
from inference.measuring import measure_messages, measure_request
from inference.prices import ModelFacts, look_up_model

__all__ = [
    "Abort",
    "Aborted",
    "AssistantMessage",
    "ContextOverflow",
    "Endpoint",
    "Message",
    "ModelError",
    "ModelFacts",
    "Reply",
    "Request",
    "Stop",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UserMessage",
    "call_model",
    "look_up_model",
    "measure_messages",
    "measure_request",
]
