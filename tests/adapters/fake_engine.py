"""An Ollama with one fake language model, and a switch for each behaviour of its engines."""

import json
import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby, takewhile

from tests.adapters import fake_language_model as language
from tests.adapters.fake_families import FAMILIES, Family

MODEL_NAME = "fake-model"
MLX = {"is_mlx": True, "max_integer_digits": None}
ENGINES = {
    "gguf": {},
    "gguf-0.24": {"reports_cached_tokens": False, "repetition_abort": "silent"},
    "gguf-speculative": {"is_speculative": True},
    "gguf-no-logprobs": {"has_logprobs": False},
    "gguf-no-render": {"has_debug_render": False},
    "mlx": MLX,
    "mlx-format-ignored": MLX | {"format_support": "ignored"},
    "mlx-format-501": MLX | {"format_support": "rejected"},
}
_MAX_REPEATED_TOKENS = 30
_UNLISTED_PROBABILITY = 1e-6


class EngineError(Exception):
    """Its arguments are the HTTP status and the message."""


@dataclass
class FakeEngine:
    replies: dict = field(default_factory=dict)
    family: Family = FAMILIES["chatml"]
    is_mlx: bool = False
    """No vocabulary, `stop` ignored, logprobs after the mask, no reloads and no context shift."""
    format_support: str = "enforced"
    is_speculative: bool = False
    has_logprobs: bool = True
    has_debug_render: bool = True
    adds_bos: bool = False
    max_integer_digits: int | None = 16
    repetition_abort: str = "error"
    reports_cached_tokens: bool = True
    default_context: int = 4096
    trained_context: int = 32_768
    modelfile_options: dict = field(default_factory=dict)
    extra_control_tokens: tuple[str, ...] = ()
    digest: str = "digest-1"

    def __post_init__(self):
        self.requests = []
        self.prompt_tokens = []
        """The tokens of each prompt that was evaluated."""
        self.load_count = 0
        self.runner = None
        """The context and the `shift` that the model is loaded with."""
        self.find_fault = lambda path, body: None
        """Returns an `EngineError`, or chunks, to replace the response to a request."""
        self._cached_tokens = []
        self._language_model = language.FakeLanguageModel(self.replies)

    @property
    def control_tokens(self):
        return (*self.family.control_tokens, *self.extra_control_tokens)

    def get_bodies(self, path="/api/generate"):
        return [body for request_path, body in self.requests if request_path == path]

    def handle_request(self, path, body):
        """Return the chunks of the response."""
        self.requests.append((path, body))
        if fault := self.find_fault(path, body):
            if isinstance(fault, EngineError):
                raise fault
            return fault
        entry = {"name": f"{MODEL_NAME}:latest", "digest": self.digest}
        match path:
            case "/api/version":
                return [{"version": "0.40.0"}]
            case "/api/tags":
                return [{"models": [entry]}]
            case "/api/ps":
                entries = [entry | {"context_length": self.runner[0]}] if self.runner else []
                return [{"models": entries}]
            case "/api/show":
                return [self._describe_model(body.get("verbose"))]
        self.load_model(body)
        if path == "/api/chat":
            return self._generate_chat(body)
        return self._generate_raw(body) if body.get("prompt") else [{"response": "", "done": True}]

    def load_model(self, body):
        """Tests call this to act as another client."""
        context = body.get("options", {}).get("num_ctx", self.default_context)
        runner = (min(context, self.trained_context), body.get("shift", True))
        if self.runner is None or (runner != self.runner and not self.is_mlx):
            self.runner, self._cached_tokens = runner, []
            self.load_count += 1

    def _describe_model(self, is_verbose):
        family = self.family
        model_info = {
            "general.architecture": family.architecture,
            "general.parameter_count": family.parameter_count,
            f"{family.architecture}.context_length": self.trained_context,
        }
        if is_verbose and not self.is_mlx:
            tokens = [*self.control_tokens, *language.VOCABULARY]
            model_info["tokenizer.ggml.tokens"] = tokens
            model_info["tokenizer.ggml.token_type"] = [
                3 if token in self.control_tokens else 1 for token in tokens
            ]
            if family.bos:
                model_info["tokenizer.ggml.bos_token_id"] = tokens.index(family.bos)
        parameters = [
            f"{name:<30} {json.dumps(value, ensure_ascii=False)}"
            for name, values in self.modelfile_options.items()
            for value in (values if isinstance(values, list) else [values])
        ]
        return {
            "capabilities": ["completion", "tools", *(["thinking"] if family.thinks else [])],
            "details": {"format": "safetensors" if self.is_mlx else "gguf"},
            "template": family.template,
            "modelfile": f"RENDERER {family.renderer}" if family.renderer else "",
            "parameters": "\n".join(parameters),
            "model_info": model_info,
        }

    def _generate_raw(self, body):
        prompt = body["prompt"]
        _, header, reply = prompt.rpartition(self.family.assistant_header)
        is_at_reply = not header or reply.startswith(self.family.reply_suffix)
        replies = self._language_model.find_replies(prompt)
        prefill = reply.removeprefix(self.family.reply_suffix)
        if not is_at_reply:
            replies, prefill = {language.THINKING_TEXT: 1}, ""
        is_split = self.family.thinks and body.get("think", True) and self.family.renderer == ""
        key = "thinking" if is_split and prompt.rstrip().endswith("<think>") else "response"
        for text, fields in self._generate_chunks(body, prompt, replies, prefill):
            yield {"response": "", key: text, **fields}

    def _generate_chat(self, body):
        prompt = self.family.render_messages(body["messages"])
        if body.get("_debug_render_only") and self.has_debug_render:
            yield {"_debug_info": {"rendered_template": prompt}}
            return
        replies = self._language_model.find_replies(prompt)
        call = re.match(r'"(\w+)"\n(\{.*\})', max(replies, key=replies.get))
        if call and body.get("tools"):
            arguments = json.loads(call[2], parse_int=_round_to_float64)
            calls = [{"function": {"name": call[1], "arguments": arguments}}]
            yield {"message": {"content": "", "tool_calls": calls}, "done": True}
            return
        prompt = prompt.removeprefix(self.family.bos) if self.adds_bos else prompt
        for text, fields in self._generate_chunks(body, prompt, replies, ""):
            yield {"message": {"content": text}, **fields}

    def _generate_chunks(self, body, prompt, replies, prefill):
        """Yield the text and the other fields of each chunk."""
        options = self.modelfile_options | body.get("options", {})
        counts = self._evaluate_prompt(prompt, body)
        schema = self._get_enforced_schema(body)
        tokens = self._generate_tokens(replies, prefill, schema, options)
        limit = options.get("num_predict", len(tokens) + 1)
        if body.get("shift") is False and not self.is_mlx:
            limit = min(limit, self.runner[0] - counts["prompt_eval_count"])
        done_reason, tokens = "length" if len(tokens) >= limit else "stop", tokens[:limit]
        text = "".join(tokens)
        stop_indexes = [text.index(stop) for stop in options.get("stop", ()) if stop in text]
        if stop_indexes and not self.is_mlx:
            done_reason, tokens = "stop", language.tokenize_text(text[: min(stop_indexes)])
        history = language.tokenize_text(prefill)
        for index, token in enumerate(tokens):
            if tokens[:index][-_MAX_REPEATED_TOKENS:] == [token] * _MAX_REPEATED_TOKENS:
                if self.repetition_abort == "error":
                    raise EngineError(500, "prediction aborted, token repeat limit reached")
                return
            fields = {"done": False}
            if body.get("logprobs") and self.has_logprobs:
                distribution = language.predict_next_tokens(replies, history + tokens[:index])
                if (self.is_mlx and schema) or (self.is_speculative and index):
                    distribution = {token: 1}
                fields["logprobs"] = [_build_logprob(token, distribution, body)]
            yield token, fields
        self._cached_tokens += tokens
        yield "", {"done": True, "done_reason": done_reason, "eval_count": len(tokens), **counts}

    def _get_enforced_schema(self, body):
        if body.get("format") and self.format_support == "rejected":
            raise EngineError(501, "structured output is unavailable")
        return body.get("format") if self.format_support == "enforced" else None

    def _generate_tokens(self, replies, prefill, schema, options):
        if schema:
            text = language.generate_json_text(replies, prefill, schema)
            if self.max_integer_digits:
                text = re.sub(rf'"[^"]*"|(\d{{{self.max_integer_digits}}})\d+', _cut_integer, text)
            tokens = language.tokenize_text(text)
        else:
            tokens = language.generate_free_tokens(replies, prefill)
        if options.get("presence_penalty") or options.get("frequency_penalty"):
            return [token for token, _ in groupby(tokens)]  # A penalty suppresses repetitions.
        return tokens

    def _evaluate_prompt(self, prompt, body):
        if self.adds_bos and not self.is_mlx:
            prompt = prompt.removeprefix("<bos>")
        tokens = [self.family.bos] if self.adds_bos else []
        tokens += language.tokenize_text(prompt, self.control_tokens)
        context = self.trained_context if self.is_mlx else self.runner[0]
        if len(tokens) >= context:
            if self.is_mlx or body.get("truncate") is False:
                raise EngineError(400, "the input length exceeds the context length")
            tokens = tokens[:4] + tokens[5 - context :]
        pairs = zip(tokens, self._cached_tokens, strict=False)
        cached_count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        self.prompt_tokens.append(tokens)
        self._cached_tokens = list(tokens)
        cached_field = {"prompt_eval_cached_count": cached_count}
        return {"prompt_eval_count": len(tokens)} | (
            cached_field if self.reports_cached_tokens else {}
        )


def _cut_integer(match):
    return match[1] or match[0]


def _round_to_float64(digits):
    """Go decodes a number of a native call as a float64, and prints its shortest form."""
    number = float(digits)
    return number if abs(number) >= 1e21 else int(Decimal(repr(number)))


def _build_logprob(token, distribution, body):
    alternatives = [
        {"token": text, "logprob": math.log(probability)}
        for text, probability in distribution.items()
    ]
    return {
        "token": token,
        "logprob": math.log(distribution.get(token, _UNLISTED_PROBABILITY)),
        "top_logprobs": alternatives[: body.get("top_logprobs", 0)],
    }
