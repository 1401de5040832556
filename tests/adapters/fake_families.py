"""The chat templates of model families, as Ollama renders them and as their models need them."""

from dataclasses import dataclass, replace
from datetime import date

EMPTY_THINK_BLOCK = "<think>\n\n</think>\n\n"


@dataclass(frozen=True)
class Family:
    architecture: str
    header: str
    """A format string that takes the role."""
    end: str
    control_tokens: tuple[str, ...]
    render_suffix: str = ""
    """What follows the assistant's header in a render with `think` false."""
    reply_suffix: str = ""
    """What must follow the assistant's header for the model to reply instead of thinking."""
    history_suffix: str = ""
    """What follows the header of a past reply."""
    last_user_suffix: str = ""
    preamble: str = ""
    assistant_role: str = "assistant"
    system_role: str | None = "system"
    """None joins the system message to the first user message."""
    bos: str = ""
    renderer: str = ""
    """A model with a built-in renderer has no template in `/api/show`."""
    thinks: bool = False
    parameter_count: int = 4_000_000_000

    @property
    def assistant_header(self):
        return self.header.format(self.assistant_role).removesuffix("<|message|>")

    @property
    def reply_opening(self):
        return self.assistant_header + self.reply_suffix

    @property
    def template(self):
        turn = self.header.format("{{ .Role }}") + "{{ .Content }}" + self.end
        return "{{ .Prompt }}" if self.renderer else "{{ range .Messages }}" + turn + "{{ end }}"

    def render_messages(self, messages):
        parts, system_text = [self.bos, self.preamble.format(date=date.today())], ""
        for message in messages:
            role, content = message["role"], message["content"].strip()
            if role == "assistant":
                parts += [self.assistant_header, self.history_suffix, content, self.end]
            elif role == "system" and self.system_role is None:
                system_text = content + "\n\n"
            else:
                header = self.header.format(self.system_role if role == "system" else role)
                suffix = self.last_user_suffix if message is messages[-1] else ""
                parts += [header, system_text, content, suffix, self.end]
                system_text = ""
        return "".join([*parts, self.assistant_header, self.render_suffix])


_CHATML = Family("llama", "<|im_start|>{}\n", "<|im_end|>\n", ("<|im_start|>", "<|im_end|>"))
_THINKING_CHATML = replace(
    _CHATML,
    control_tokens=(*_CHATML.control_tokens, "<think>", "</think>"),
    reply_suffix=EMPTY_THINK_BLOCK,
    thinks=True,
)
_QWEN35 = replace(
    _THINKING_CHATML, architecture="qwen35", renderer="qwen3.5", render_suffix=EMPTY_THINK_BLOCK
)
_GEMMA4 = Family(
    "gemma4",
    "<|turn>{}\n",
    "<turn|>\n",
    ("<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>", '<|"|>'),
    assistant_role="model",
    bos="<bos>",
    renderer="gemma4",
    thinks=True,
)
_EMPTY_THOUGHT_CHANNEL = "<|channel>thought\n<channel|>"
_FINAL_CHANNEL = "<|channel|>final<|message|>"

FAMILIES = {
    "chatml": _CHATML,
    "gemma3": Family(
        "gemma3",
        "<start_of_turn>{}\n",
        "<end_of_turn>\n",
        ("<bos>", "<start_of_turn>", "<end_of_turn>"),
        assistant_role="model",
        system_role=None,
        bos="<bos>",
    ),
    "phi3": Family(
        "phi3", "<|{}|>\n", "<|end|>\n", ("<|system|>", "<|user|>", "<|assistant|>", "<|end|>")
    ),
    "llama3": Family(
        "llama",
        "<|start_header_id|>{}<|end_header_id|>\n\n",
        "<|eot_id|>",
        ("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
        bos="<|begin_of_text|>",
    ),
    "gemma4-e4b": _GEMMA4,
    "gemma4-12b": replace(
        _GEMMA4,
        render_suffix=_EMPTY_THOUGHT_CHANNEL,
        reply_suffix=_EMPTY_THOUGHT_CHANNEL,
        parameter_count=11_900_000_000,
    ),
    "qwen3.5": _QWEN35,
    "qwen3.8": replace(_QWEN35, renderer="qwen3.8", history_suffix=EMPTY_THINK_BLOCK),
    "qwen3": replace(_QWEN35, architecture="qwen3", renderer="", last_user_suffix=" /no_think"),
    "qwen3-vl-thinking": replace(
        _THINKING_CHATML, architecture="qwen3vl", renderer="qwen3-vl-thinking"
    ),
    "qwen3-thinking-only": replace(
        _THINKING_CHATML, architecture="qwen3", render_suffix="<think>\n"
    ),
    "olmo3-think": replace(
        _THINKING_CHATML, architecture="olmo3", renderer="olmo3-think", render_suffix="<think>"
    ),
    "gpt-oss": Family(
        "gptoss",
        "<|start|>{}<|message|>",
        "<|end|>",
        ("<|start|>", "<|message|>", "<|channel|>", "<|end|>"),
        reply_suffix=_FINAL_CHANNEL,
        history_suffix=_FINAL_CHANNEL,
        preamble="<|start|>system<|message|>Current date: {date}<|end|>",
        system_role="developer",
        thinks=True,
    ),
}
