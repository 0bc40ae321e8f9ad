"""Finding items, and the console's tables, on both engines."""

from urllib.parse import quote

import pytest

from pump.journal import audit, charts, overview
from pump.journal.audit import AuditEntry
from pump.journal.charts import Totals
from pump.journal.database import insert_all
from pump.journal.items.admin import Selection
from pump.journal.items.survey import TimeLimit, cause_of, survey

LONG = "съешь же ещё этих мягких французских булок да выпей чаю"
NAMES = ["Montréal été.xml", "MONTRÉAL.xml", "a_b 12:00", "axb", "100%", LONG]
FINDS = {
    "MONTRÉAL": [1, 2],
    "montréal ÉTÉ": [1],
    "Montr%C3%A9al%20": [1],
    "a_b": [3],
    "12:00": [3],
    "https://h/100%": [5],
    LONG: [6],
    "МЯГКИХ": [6],
    "montreal": [],
}


async def test_names_and_errors_are_found_as_written_and_in_any_letter_case(journal):
    rows = [(n, "f", b"", f"https://h/{quote(name)}", f"no {name}") for n, name in enumerate(NAMES, 1)]
    sql = "INSERT INTO items (id, flow, record, subject, error) VALUES {}"
    await journal.database.run(lambda transaction: insert_all(transaction, sql, rows))
    for text, ids in FINDS.items():
        for selection in (Selection(name=text), Selection(text=text, state="waiting")):
            assert (await survey(journal.database, selection, TimeLimit())).ids == ids, text
    assert (await survey(journal.database, Selection(error="NO…ÉTÉ"), TimeLimit())).ids == [1]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("404 Not Found", "404 Not Found"),
        ("cannot write /data/a.txt: disk full", "cannot write …: disk full"),
        ("12 bytes were announced, but 1,024 bytes came", "… bytes were announced, but … bytes came"),
        ("sha512 t4uth+BQ/zy6wypJ... but NqMnPl1I75ao4yWs... came", "sha512 … but … came"),
    ],
)
def test_a_cause_leaves_out_what_is_particular_to_one_file(error, cause):
    assert cause_of(error) == cause


async def test_charts_add_up_and_the_audit_trail_takes_an_entry_once(journal):
    entry = AuditEntry(written=2**62, user="ada", via="console", action="drop", arguments="", result="1")
    for _ in range(2):
        await journal.database.run(lambda t: charts.add(t, {"f": Totals(2, 1, 2**40, 0.5)}, 1005))
        await journal.database.run(lambda t: audit.add(t, [entry]))
    assert await journal.database.read(lambda t: charts.read(t, "f", 20, 0)) == {1000: (4, 2, 2**41, 1.0)}
    assert (await journal.database.read(lambda t: audit.read(t, 9, 0))).entries == [entry]
    await journal.database.run(lambda t: charts.prune(t, 10_000))
    assert await journal.database.read(lambda t: charts.read(t, "f", 20, 0)) == {}
    assert await journal.database.read(lambda t: charts.read(t, "f", 600, 0)) != {}


async def test_pages_of_jobs_have_the_dead_first_and_leave_none_out(journal):
    states = ["dead", *["done"] * 4, "open", "open"]
    rows = [(n, n, n, "t", b"", 0, "", "", b"", state, 0, 0) for n, state in enumerate(states, 1)]
    columns = "id, run, root, task, identity, item, flow, subject, record, state, due, changed"
    await journal.database.run(lambda t: insert_all(t, f"INSERT INTO jobs ({columns}) VALUES {{}}", rows))
    pages = await journal.database.read(
        lambda t: [overview.list_jobs(t, "t", None, 2, n) for n in (0, 2, 4, 6)]
    )
    assert [[job.id for job in page.rows] for page in pages] == [[1, 7], [6, 5], [4, 3], [2]]
    assert pages[0].counts == {"dead": 1, "running": 0, "waiting": 2, "ended": 4}
