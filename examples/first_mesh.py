"""A first mesh in one file: three workers and their caller, with no gateway to start.

Run it with: python examples/first_mesh.py
"""

import asyncio
import csv

import swarmgate

SALES = swarmgate.File(b"city,cups\nLisbon,120\nOslo,340\nKyoto,95\n", "sales.csv")


@swarmgate.worker("Adds up the numbers in a table", examples=["What is the total of this column?"], name="counter")
def add_up(job):
    rows = csv.DictReader(job.files[0].content.decode().splitlines())
    return {"total": sum(int(row[job.data["column"]]) for row in rows)}


@swarmgate.worker("Writes short reports", examples=["Write a summary of the week"], name="writer")
async def write(job):
    job.report_progress("Asking for the total")
    counted = await swarmgate.delegate("Sum this column", files=job.files, data={"column": "cups"})
    yield f"We sold {counted.data['total']} cups. "
    yield f"The {counted.agent} did the sums."


@swarmgate.worker("Translates text between languages", examples=["Put this into French"], name="translator")
def translate(job):
    return "Bonjour !"  # A real worker would ask a model.


@swarmgate.task(priority="standard")
async def main():
    async with add_up, write, translate:
        answer = await swarmgate.delegate("Translate good morning into French")
        print(f"{answer.agent}: {answer.text}")

        async for update in swarmgate.delegate_stream("Write a report on our sales", files=[SALES]):
            if update.progress:
                print(f"{update.agent}: ({update.progress})")
            if update.answer:
                print(f"{update.agent}: {update.answer.text}")


swarmgate.embed({})  # With swarmgate.connect() in its place, the same program uses a gateway.
asyncio.run(main())
