"""Finding books of notes whose owners may have left the settings."""

from pump.journal.database import Database


async def books_starting_with(database: Database, prefix: str) -> list[str]:
    """The names of the books that hold any note and start with this."""
    sql = "SELECT DISTINCT book FROM notes WHERE substr(book, 1, ?) = ? ORDER BY book"
    rows = await database.read(lambda transaction: transaction.execute(sql, (len(prefix), prefix)))
    return [book for (book,) in rows]
