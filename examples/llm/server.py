"""Answers a prompt with server-sent events, one for each piece of text as the model makes it."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

tokenizer = AutoTokenizer.from_pretrained(os.environ["MODEL"])
model = AutoModelForCausalLM.from_pretrained(os.environ["MODEL"], dtype="float32")
one_at_a_time = ThreadPoolExecutor(1)
app = FastAPI()


class Question(BaseModel):
    prompt: str = Field(max_length=4000)
    max_tokens: int = Field(100, ge=1, le=1000)


@app.get("/health")
async def health() -> str:
    return "ok"


@app.post("/chat")
def chat(question: Question) -> StreamingResponse:
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": question.prompt}],
        add_generation_prompt=True,
        return_tensors="pt",
        return_dict=True,
    )
    pieces = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True, timeout=120)
    one_at_a_time.submit(model.generate, **inputs, streamer=pieces, max_new_tokens=question.max_tokens)

    def events() -> Iterator[str]:
        yield from (f"data: {json.dumps(piece)}\n\n" for piece in pieces if piece)
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
