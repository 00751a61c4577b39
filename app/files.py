"""Callers' files. They are kept in the database, so that replicas share them and one backup holds all."""

import asyncio
import hashlib
import io
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import IO

from pydantic import Field

from app.errors import BadRequest, GatewayError, NotFound, TooLarge, TooMany
from app.settings import Settings
from app.store import files as stored
from app.store.connection import DELETIONS, Connection, Keys
from app.store.database import Database
from muster.files.reading import FileError, FileInfo, clean_name, examine_file, text_parts
from muster.files.store import MAX_FILES, File, FileStore
from muster.run.views import FileView, View

_PART_BYTES = 512 * 1024
"""The size of a stored part. Each part has its own transaction, so that other writes can run in between."""
_LEAST_COUNTED_BYTES = 4096
_MAX_UPLOADS = 64
"""How many uploads one caller may have under way in one process."""
_WRITERS = 2
_ABANDONED_SECONDS = 3600


class FilePage(View):
    files: list[FileView]
    next_cursor: str | None = Field(description="The `cursor` for the next page, where there is one.")


class UnknownFile(NotFound):
    phrase = "file not found"

    def __init__(self, file_id: str) -> None:
        super().__init__(f"You have no file {file_id[:100]!r}. POST /api/files uploads one, and GET lists yours.")


class FileTooLarge(TooLarge):
    phrase = "file too large"

    def __init__(self, most: int) -> None:
        super().__init__(f"A file has at most {most} bytes. Send a part of it, or raise limits.file_bytes.")


class StorageFull(TooLarge):
    phrase = "storage full"

    def __init__(self, most: int) -> None:
        super().__init__(
            f"Your files may have {most} bytes in all. Delete some, or raise limits.file_bytes_per_caller."
        )


class FileService:
    """Uploads, lists, reads and deletes callers' files, within their quotas."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.limits = settings.limits
        self.database = database
        self.folder = settings.data_dir
        """The folder for temporary files. In a container, the system's temporary folder is often in memory."""
        self._has_sandbox = settings.upstream.kind == "deerflow"
        self._uploads = Counter[str]()
        self._writers = asyncio.Semaphore(_WRITERS)

    @asynccontextmanager
    async def receiving(self, owner: str) -> AsyncIterator[tuple[IO[bytes], Callable[[float], None]]]:
        """Yield a temporary file for an upload, and a function that raises if a given size is past a limit."""
        if self._uploads[owner] >= _MAX_UPLOADS:
            raise TooMany(f"You have {_MAX_UPLOADS} uploads under way. Wait for one.", retry_after=1)
        self._uploads[owner] += 1
        try:
            used = await self.database.read(stored.bytes_of, owner)
            content = await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
            try:
                yield content, partial(self._check_size, used=used)
            finally:
                await asyncio.to_thread(content.close)
        finally:
            self._uploads -= Counter([owner])

    async def upload(self, owner: str, name: str, content: IO[bytes], file_id: str | None = None) -> FileInfo:
        """Store an upload with its text. An unreadable document is refused, unless agents have a sandbox to open it."""
        new = FileInfo(file_id or str(uuid.uuid4()), clean_name(name), "", content.seek(0, io.SEEK_END))
        self._check_size(new.size, 0)
        async with examine_file(new, content, self.limits, folder=self.folder) as (new, text, error):
            if error and not (self._has_sandbox and new.size):
                raise BadRequest(f"{new.name} cannot be read. {error}", phrase="unreadable file")
            await self.save(owner, new, content, text)
        return new

    async def upload_once(self, owner: str, file: File) -> FileInfo:
        """Upload a file unless the caller already has it, for clients that resend their files with each message."""
        digest = await asyncio.to_thread(lambda: hashlib.sha256(file.content).hexdigest())
        file_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{owner}/{digest}/{file.name}"))
        if known := await self.database.read(stored.find, owner, [file_id]):
            return known[file_id]
        return await self.upload(owner, file.name, io.BytesIO(file.content), file_id)

    async def find(self, owner: str, ids: Sequence[str]) -> list[FileInfo]:
        return await self.database.read(owned_files, owner, ids) if ids else []

    async def page(self, owner: str, cursor: int | None, limit: int) -> FilePage:
        rows = await self.database.read(stored.newest, owner, cursor, limit + 1)
        views = [FileView.of(stored.info(row)) for row in rows[:limit]]
        return FilePage(files=views, next_cursor=str(rows[limit - 1].seq) if rows[limit:] else None)

    async def content(self, file: FileInfo) -> AsyncGenerator[bytes]:
        """Yield a file's content in parts. Raises `UnknownFile` if the file is deleted in the meantime."""
        for number in range(-(-file.size // _PART_BYTES)):
            if (part := await self.database.read(stored.part, file.id, "content", number)) is None:
                raise UnknownFile(file.id)
            yield part

    async def delete(self, owner: str, file_id: str) -> None:
        await self.database.write_on([file_id], lambda db: stored.remove(db, owned_files(db, owner, [file_id])[0].id))

    async def purge(self) -> None:
        """Remove what has been discarded, and what a process that died had begun to write."""
        begun_before = time.time() - _ABANDONED_SECONDS
        while file_id := await self.database.read(stored.first_to_purge, begun_before):
            await self.database.write_on([file_id], stored.purge, file_id, begun_before)

    async def save(
        self,
        owner: str,
        file: FileInfo,
        content: IO[bytes],
        text: IO[bytes],
        conversation: Callable[[Connection], str] | None = None,
        keys: Keys = (),
    ) -> None:
        """Store a file, and attach it to a conversation if one is given.

        Repeating this with the same id adds nothing.
        """

        def begin(db: Connection) -> None:
            if not stored.is_begun(db, file.id):
                counted = max(file.size, file.text_bytes, _LEAST_COUNTED_BYTES)
                if stored.bytes_of(db, owner) + counted > self.limits.file_bytes_per_caller:
                    raise StorageFull(self.limits.file_bytes_per_caller)
                stored.remove(db, file.id)
                stored.begin(db, owner, file, counted)

        def finish(db: Connection) -> None:
            if not stored.finish(db, file.id):
                raise UnknownFile(file.id)
            if conversation:
                stored.attach(db, conversation(db), [file.id])

        async with self._writers:
            try:
                await self.database.write_on([file.id, owner], begin)
                content.seek(0)
                await self._add_parts(file, "content", iter(partial(content.read, _PART_BYTES), b""))
                await self._add_parts(file, "text", text_parts(text))
                await self.database.write_on([file.id, *keys], finish)
            except GatewayError:
                with suppress(GatewayError):
                    await self.database.write_on([file.id], stored.discard_incomplete, file.id)
                raise

    async def _add_parts(self, file: FileInfo, kind: stored.Kind, parts: Iterator[bytes]) -> None:
        for number in count():
            if not (data := await asyncio.to_thread(next, parts, b"")):
                return
            if not await self.database.write_on([file.id], stored.add_part, file.id, kind, number, data):
                raise UnknownFile(file.id)

    def _check_size(self, size: float, used: int) -> None:
        if size > self.limits.file_bytes:
            raise FileTooLarge(self.limits.file_bytes)
        if used + size > self.limits.file_bytes_per_caller:
            raise StorageFull(self.limits.file_bytes_per_caller)


class ConversationFiles(FileStore):
    """The files of one conversation, as its agents see them.

    `conversation` returns its id, inside a write on `keys`.
    """

    def __init__(
        self,
        files: FileService,
        owner: str,
        listed: Sequence[FileInfo],
        conversation: Callable[[Connection], str],
        keys: Keys = (),
    ) -> None:
        super().__init__(files.limits, listed)
        self.folder = files.folder
        self._files, self._owner, self._conversation, self._keys = files, owner, conversation, keys

    async def content(self, file: FileInfo) -> bytes:
        try:
            return b"".join([part async for part in self._files.content(file)])
        except UnknownFile:
            raise self._gone(file) from None

    async def text_part(self, file: FileInfo, number: int) -> str:
        if (part := await self._files.database.read(stored.part, file.id, "text", number)) is None:
            raise self._gone(file)
        return part.decode()

    async def _save(self, file: FileInfo, content: IO[bytes], text: IO[bytes]) -> None:
        try:
            await self._files.save(self._owner, file, content, text, self._conversation, self._keys)
        except (StorageFull, UnknownFile) as refusal:
            raise FileError(str(refusal)) from None

    def _gone(self, file: FileInfo) -> FileError:
        self.listed = [each for each in self.listed if each.id != file.id]
        return FileError(f"{file.name} has been deleted.")


def owned_files(db: Connection, owner: str, ids: Sequence[str]) -> list[FileInfo]:
    found = stored.find(db, owner, ids)
    if unknown := next((each for each in ids if each not in found), None):
        raise UnknownFile(unknown)
    return [found[each] for each in dict.fromkeys(ids)]


def keys_to_attach(ids: Sequence[str]) -> list[str]:
    """Return the keys that a write needs in order to `attach` these files, which a deletion might discard."""
    return [*ids, DELETIONS] if ids else []


def attach(db: Connection, owner: str, conversation_id: str, ids: Sequence[str]) -> None:
    """Attach a caller's files to one of its conversations."""
    owned_files(db, owner, ids)
    if stored.attach(db, conversation_id, ids) > MAX_FILES:
        raise BadRequest(f"A conversation has at most {MAX_FILES} files. Delete some, or start another.")
