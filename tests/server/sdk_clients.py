"""A streamed two-turn tool conversation with each vendor's unmodified SDK, as its own docs would write it."""

import json

import anthropic
import openai
from google import genai

QUESTION = "What is the tide in Oban?"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
KEY = "client-key"


def tide(arguments):
    return f"high water in {arguments['port']}"


async def chat(url):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        for _ in range(2):
            async with client.chat.completions.stream(model="m", messages=messages, tools=tools) as stream:
                message = (await stream.get_final_completion()).choices[0].message
            messages.append(message)
            for call in message.tool_calls or []:
                output = tide(json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
    return message.content


async def responses(url):
    items = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "name": "tide", "parameters": SCHEMA, "strict": False}]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        for _ in range(2):
            async with client.responses.stream(model="m", input=items, tools=tools) as stream:
                response = await stream.get_final_response()
            items += response.output
            for call in (item for item in response.output if item.type == "function_call"):
                output = tide(json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
    return response.output_text


async def messages(url):
    history = [{"role": "user", "content": QUESTION}]
    tools = [{"name": "tide", "input_schema": SCHEMA}]
    async with anthropic.AsyncAnthropic(base_url=url, api_key=KEY, max_retries=0) as client:
        for _ in range(2):
            async with client.messages.stream(model="m", max_tokens=99, messages=history, tools=tools) as stream:
                content = (await stream.get_final_message()).content
            calls = [block for block in content if block.type == "tool_use"]
            outputs = [{"type": "tool_result", "tool_use_id": call.id, "content": tide(call.input)} for call in calls]
            history += [{"role": "assistant", "content": content}, {"role": "user", "content": outputs}]
    return "".join(block.text for block in content if block.type == "text")


def genai_client(url):
    return genai.Client(api_key=KEY, vertexai=False, http_options=genai.types.HttpOptions(base_url=url)).aio


async def gemini(url):
    types = genai.types
    tool = types.Tool(function_declarations=[types.FunctionDeclaration(name="tide", parameters_json_schema=SCHEMA)])
    async with genai_client(url) as client:
        session = client.chats.create(model="m", config=types.GenerateContentConfig(tools=[tool]))
        chunks = [chunk async for chunk in await session.send_message_stream(QUESTION)]
        outputs = [
            types.Part.from_function_response(name=call.name, response={"output": tide(call.args)})
            for chunk in chunks
            for call in chunk.function_calls or []
        ]
        chunks = [chunk async for chunk in await session.send_message_stream(outputs)]
    return "".join(part.text or "" for chunk in chunks for part in chunk.parts or [] if not part.thought)


CONVERSATIONS = {"chat": chat, "responses": responses, "anthropic": messages, "gemini": gemini}
