"""`swarmgate practice`: a stand-in provider, and traffic that overloads it."""

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.options import BAD_USAGE
from swarmgate.cli.output import console, fail, printable, table_of
from swarmgate.client.setup import DEFAULT_URL

if TYPE_CHECKING:
    from swarmgate.sim.practice.traffic import EndedCall

_HOST = "127.0.0.1"

app = typer.Typer(help="Try Swarmgate with no key, on a stand-in provider.", no_args_is_help=True)


@app.command()
def provider(port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 4700) -> None:
    """Run a stand-in provider on this machine, until Ctrl-C. It has real limits, and gives a fixed answer."""
    from swarmgate.server import process
    from swarmgate.server.gateway import listen
    from swarmgate.sim.practice.provider import MODELS, seconds_to_answer, serve

    try:
        listener = listen(_HOST, port)
    except OSError as error:
        fail(f"Cannot listen on {_HOST}:{port}: {error.strerror}. Choose another with --port.")

    def announce() -> None:
        print(f"A stand-in provider is at http://{_HOST}:{listener.getsockname()[1]}/v1")
        for name, model in MODELS.items():
            print(f"The model {name} takes {model.slots} calls at once, and answers in {seconds_to_answer(model):g} s.")
        print("A call beyond that gets a 429. Ctrl-C stops it.", flush=True)

    with suppress(KeyboardInterrupt):
        process.run(serve(listener, announce))


@app.command()
def traffic(
    url: Annotated[str, typer.Option(help="A base URL, as OpenAI's SDK takes it.")] = f"{DEFAULT_URL}/practice/v1",
) -> None:
    """Overload the stand-in provider with one burst of calls, and print how they ended."""
    import aiohttp

    from swarmgate.server import process
    from swarmgate.sim.practice.traffic import INDEXERS, MODEL, SUPPORT, send_traffic

    print(f"{INDEXERS} indexers each send a call to {MODEL}, and then {SUPPORT} sends one.", flush=True)
    try:
        calls = process.run(send_traffic(url))
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        fail(f"--url: {url} is not a URL such as {DEFAULT_URL}/practice/v1.", BAD_USAGE)
    except aiohttp.ClientConnectorError:
        fail(f"Nothing answers at {url}. Start `swarmgate practice provider` and `swarmgate serve`, or pass --url.")
    support = next(call for call in calls if call.agent == SUPPORT)
    indexers = [call for call in calls if call is not support]
    print()
    console().print(table_of([_row("indexers", indexers), _row(SUPPORT, [support])]))
    print()
    for failure, count in Counter(call.failure for call in calls if call.failure).most_common():
        print(f"{count} failed with: {printable(failure)}")
    if not support.failure:
        answered_before = sum(not call.failure for call in calls[: calls.index(support)])
        print(f"{answered_before} of the {INDEXERS} indexers got their answer before {SUPPORT} did.")


def _row(name: str, calls: "list[EndedCall]") -> dict[str, str]:
    answered = [call for call in calls if not call.failure]
    models = Counter(call.model for call in answered)
    return {
        "Agents": name,
        "Answered": str(len(answered)),
        "Failed": str(len(calls) - len(answered)),
        "Slowest answer": f"{max(call.seconds for call in answered):.1f} s" if answered else "",
        "Answered by": ", ".join(f"{model} ({count})" for model, count in sorted(models.items())),
    }
