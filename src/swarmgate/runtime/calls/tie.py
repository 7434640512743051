"""A call with signed thinking, a server-side id or a stored file stays with the site that can read it."""

from msgspec import Struct

from swarmgate.core.refusal import Reason, Refusal
from swarmgate.runtime.pool import Deployment, Pool


class Tie(Struct, frozen=True):
    """What is known of the site that a call is tied to."""

    holder: str  # The site's name. Empty if it has been forgotten, or was never seen.
    held_for: str  # The model for which that site answered the conversation's last turn, if it did.
    addressed_provider: str

    def able_in(self, pool: Pool) -> list[Deployment]:
        """Raises Refusal if the holder has been taken out of the pool."""
        if held := [each for each in pool.deployments if each.site.answers_to(self.holder)]:
            return held
        if self.holder and self.held_for == pool.name:
            cause = f"Only {self.holder} can read what this call has signed or stored"
            remedy = "Put it back, or send the conversation without those parts."
            raise Refusal(Reason.UNAVAILABLE, f"{cause}, and it no longer serves {pool.name}. {remedy}")
        # Whatever was stored without a gate, such as an uploaded file, went to the first site of the caller's URL.
        sites = [each.site for each in pool.deployments]
        home = next((site for site in sites if site.provider == self.addressed_provider), sites[0])
        return [each for each in pool.deployments if each.site.name == home.name]
