"""What every encoder tells the model in words, beside what history holds."""

import msgspec

from midturn.core.messages import AssistantMessage, File, Message, UserMessage

GO_ON = "Continue."
"""The user's turn, where an API needs one and history has none, as after a paused reply."""
INTERRUPTED = "[Your last reply was interrupted before you finished it.]"


def prompt_text(previous: Message | None, message: UserMessage) -> str:
    """The user's text, after any notes."""
    text = message.text
    if message.output_schema is not None:
        schema = msgspec.json.encode(message.output_schema).decode()
        text = f"[Give your final answer as JSON alone, fitting this schema: {schema}]\n\n{text}"
    if type(previous) is AssistantMessage and previous.interrupted:
        text = f"{INTERRUPTED}\n\n{text}"
    return text


def file_text(file: File) -> str:
    """A file that the API has no part for: its content if that is text, or else a note."""
    label = f"{file.name or 'A file'} ({file.media_type})"
    try:
        return f"[{label}]\n{file.data.decode('utf-8-sig')}"
    except UnicodeDecodeError:
        return f"[{label} was attached, but it is not UTF-8 text and this model cannot read it.]"
