"""Where a call's conversation has its cache, and which site can read what the call has signed or stored."""

from msgspec import Struct

from swarmgate.config.sites import Site, name_in
from swarmgate.core.conversations import PromptAddition, Turn
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.conversations import Conversations
from swarmgate.runtime.holders import Holders
from swarmgate.runtime.model_gates import is_fleet
from swarmgate.runtime.pool import Deployment, Pool


class Tie(Struct, frozen=True):
    """A call with signed thinking, a server-side id or a stored file stays with the site that can read it."""

    home: Site  # The first site of the provider that the call has addressed. Uploads go there.
    holder: Site | None = None  # None if it is not known, or is gone from the config.
    holder_name: str = ""
    held_for: str = ""  # The model for which the holder answered the conversation's last turn, if it did.
    takes_any_replica: bool = False

    def able_in(self, pool: Pool) -> list[Deployment]:
        """Raises Refusal if the holder has been taken out of the pool."""
        holder = self.holder
        if holder and self.takes_any_replica:
            held = [each for each in pool.deployments if each.site.provider == holder.provider]
        else:
            held = pool.at(holder) if holder else []
        if held:
            return held
        if self.held_for == pool.name:
            cause = f"Only {self.holder_name} can read what this call has signed or stored"
            remedy = "Put it back, or send the conversation without those parts."
            raise Refusal(Reason.UNAVAILABLE, f"{cause}, and it no longer serves {pool.name}. {remedy}")
        # Its caller may have changed models. Some providers then drop what they cannot read, so it is still sent.
        return pool.at(self.home) or pool.at(pool.deployments[0].site)


class Whereabouts(Struct, frozen=True):
    """What is known of one call's place among deployments."""

    tie: Tie | None = None  # None if any site can read the call.
    cached_turn: Turn | None = None  # The turn whose cache it would use.
    cached_at: Site | None = None
    names_files: bool | None = None  # None if it was not searched for them.


UNKNOWN = Whereabouts()


class Locator:
    """Finds the whereabouts of a node's model calls."""

    def __init__(self, catalog: Catalog, conversations: Conversations, holders: Holders) -> None:
        self._catalog = catalog
        self._conversations = conversations
        self._holders = holders

    def of_unpooled(self, last: Turn | None, provider: str, *, is_signed: bool) -> Whereabouts:
        """Most models have one site. Nothing is looked up for their calls, but a reload may have changed that site."""
        return Whereabouts(self._tie(provider, last.site, last)) if is_signed and last else UNKNOWN

    async def of_pooled(
        self, request: ModelRequest, scope: int, last: Turn | None, addition: PromptAddition, provider: str
    ) -> Whereabouts:
        # Only what is new since the last turn is searched, if that turn was.
        files = request.stored_file_hashes(last.length if last and last.names_files is not None else 0)
        names_files = bool(files or request.is_fetched_later or (last and last.names_files))
        is_signed = addition.signed or (last is not None and last.signed)
        tie = None
        if is_signed or names_files:
            holder = await self._holders.find_signer(addition.signature_hash) or await self._holders.find(files)
            # A conversation may have been anywhere before it first named a file.
            if not holder and last and (is_signed or last.names_files):
                holder = last.site
            is_portable = addition.signed and not (addition.sealed or names_files)
            tie = self._tie(provider, holder, last, is_portable=is_portable)
        turn = last or await self._conversations.find_by_history(scope, request.prompt)
        return Whereabouts(tie, turn, self._catalog.site_of(turn.site) if turn else None, names_files)

    def _tie(self, provider: str, identity: str, last: Turn | None, *, is_portable: bool = False) -> Tie | None:
        sites = self._catalog.sites(provider)
        if not sites:  # A reload has just removed the provider.
            return None
        holder = self._catalog.site_of(identity)
        held_for = last.served_by if identity and last and last.site == identity else ""
        takes_any_replica = is_portable and holder is not None and is_fleet(holder.settings)
        return Tie(sites[0], holder, name_in(identity), held_for, takes_any_replica)
