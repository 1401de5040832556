"""Everything that the package raises. Each message names the cause and the remedy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from structured_router.records.conversation import Conversation, Run
    from structured_router.records.decisions import Usage


class Attempt(NamedTuple):
    """A reply of the model that was rejected, and why."""

    reply: str
    problem: str


class RouterError(Exception):
    """Base of all errors that the caller has to fix."""

    conversation: Conversation | None = None
    """The state that the turn had reached, if the error ended one."""
    usage: Usage | None = None
    """What the decision that raised had cost."""
    call_log: str = ""
    """A sentence on the calls that ran before the error, which ends its message."""

    @property
    def calls(self) -> tuple[Run, ...]:
        """The calls of the interrupted turn that have a result."""
        runs = self.conversation.turn.runs if self.conversation else ()
        return tuple(run for run in runs if run.result is not None)

    def __str__(self) -> str:
        return f"{self._format_cause()} {self.call_log}".rstrip()

    def _format_cause(self) -> str:
        return super().__str__()


class ToolError(Exception):
    """Raise it in a Python tool to fail the call with a message that the end user may read."""


class AbortTurn(Exception):
    """Raise it, or a subclass, in a Python tool to end the turn. The caller gets it unchanged."""


class UsageError(RouterError):
    """An option, an argument or an input file is wrong."""


class SchemaError(RouterError):
    """A tool's definition or input schema cannot be used."""


class InvalidCall(RouterError):
    """A call names no known tool, or its arguments violate the tool's schema."""


class ModelError(RouterError):
    """The model could not be asked, or gave no usable reply."""


class ModelUnavailable(ModelError):
    """There is no Ollama at the host, or it does not have the model."""


class ModelNotFound(ModelUnavailable):
    """Ollama answers, and has no model of that name."""


class ContextOverflow(ModelError):
    """The prompt does not fit the model's context window."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "The prompt does not fit the model's context window. "
            "Shorten it, offer fewer tools, or increase --context."
        )


class RequestRejected(ModelError):
    """Ollama does not support a request, so it would reject it again."""


class RunawayGeneration(ModelError):
    """Ollama aborted a reply that repeated one token. The adapter returns it as incomplete."""


class ServerError(RouterError):
    """An MCP server could not be started or reached."""


class SetupError(RouterError):
    """Downloading or starting Ollama or a model failed."""


class RouterClosed(RouterError):
    """The router was used after it was closed, or closed while a request was waiting."""

    def __init__(self, message: str = "The router is closed. Open a new one.") -> None:
        super().__init__(message)


class RepairFailed(ModelError):
    """The model's reply was still invalid after every repair. That reply was not run."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        super().__init__(attempts)
        self.attempts = tuple(attempts)

    def _format_cause(self) -> str:
        return (
            f"The model gave no valid reply in {len(self.attempts)} attempts. "
            f"Last problem: {self.attempts[-1].problem} Rephrase the request or use a larger model."
        )


class MissingValue(RouterError):
    """A typed output requires values that the conversation does not give."""

    def __init__(self, message: str, parameters: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.parameters = tuple(parameters)


class ConversationError(RouterError):
    """A conversation is unknown, unreadable, in use, or not in the state that was assumed."""


class ConversationNotFound(ConversationError):
    """The store has no conversation with that id."""


class ConversationInUse(ConversationError):
    """Another request is running a turn of the conversation."""


class AlreadySettled(ConversationError):
    """The call was already approved or denied, or is not the one that is pending."""


class MetadataMismatch(ConversationError):
    """The conversation's metadata, such as its owner, differs from that of the request."""
