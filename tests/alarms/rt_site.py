"""Sets up a Request Tracker as docs/pipelines/alarms.md says, and inspects it as administrator."""

import httpx

RIGHTS = (
    "SeeQueue CreateTicket ShowTicket CommentOnTicket ShowTicketComments "
    "SeeCustomField ModifyCustomField ModifyTicket"
)

_ACCOUNT = """
use RT::AuthToken;
my $user = RT::User->new(RT->SystemUser);
my @made = $user->Create(Name => '%s', Privileged => 1, Timezone => '%s');
$made[0] or die $made[1];
$user->PrincipalObj->GrantRight(Right => $_, Object => RT->System) for qw(%s);
my @token = RT::AuthToken->new(RT->SystemUser)->Create(Owner => $user->Id, Description => 'tests');
print "\\n$token[2]";
"""


class RtSite:
    """For a started `RequestTracker`. `token` is that of an account with only the listed rights."""

    def __init__(self, server):
        self.server = server
        for name, most in (("AlarmMarker", 1), ("Services", 0), ("Equipment", 0)):
            field = {"Name": name, "Type": "Freeform", "MaxValues": most, "Queue": 0}
            self.call("POST", "/customfield", json=field)
        # Far from UTC, since RT reads the dates of a query in this zone.
        self.token = self.account("streamapp", RIGHTS, "Pacific/Auckland")

    def account(self, name, rights, timezone="UTC"):
        return self.server.perl(_ACCOUNT % (name, timezone, rights)).split()[-1]

    def queues(self, name):
        """Make a pair of queues, and return the `rt` settings that use them."""
        queues = {"queue": f"{name} incidents", "maintenance_queue": f"{name}'s maintenance"}
        for queue in queues.values():
            self.call("POST", "/queue", json={"Name": queue})
        return {"url": self.server.url, "token": self.token, **queues}

    def call(self, method, path, **options):
        response = httpx.request(
            method,
            self.server.api_url + path,
            headers={"Authorization": f"token {self.server.token}"},
            timeout=60,
            trust_env=False,
            **options,
        )
        assert response.is_success, response.text
        return response.json()

    def plan(self, queue, start, end, services=(), equipment=()):
        """Open a maintenance ticket. The times are in UTC."""
        ticket = {
            "Queue": queue,
            "Subject": "Planned work",
            "Starts": f"{start:%Y-%m-%d %H:%M:%S}",
            "CustomFields": {"Services": list(services), "Equipment": list(equipment)},
        }
        if end:
            ticket["Due"] = f"{end:%Y-%m-%d %H:%M:%S}"
        return self.call("POST", "/ticket", json=ticket)["id"]

    def tickets(self, queue):
        """Every ticket of a queue, as (id, subject)."""
        query = "Queue = '{}'".format(queue.replace("'", "\\'"))
        found = self._all("/tickets", query=query, fields="Subject")
        return [(str(it["id"]), it["Subject"]) for it in found]

    def notes(self, ticket):
        """A ticket's first text, if it has one, and its comments, as (subject, text)."""
        found = self._all(f"/ticket/{ticket}/attachments", fields="Subject,Content")
        return [(it["Subject"], it["Content"]) for it in found]

    def _all(self, path, **options):
        items, page = [], 1
        while True:
            params = {"orderby": "id", "per_page": 100, "page": page, **options}
            found = self.call("GET", path, params=params)["items"]
            items, page = items + found, page + 1
            if len(found) < 100:
                return items
