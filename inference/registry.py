"""The providers, by name."""

from inference import anthropic_messages, chat_completions, openai_responses

ADAPTERS = {
    "anthropic": anthropic_messages.ADAPTER,
    "openai": openai_responses.ADAPTER,
    "compatible": chat_completions.ADAPTER,
}
