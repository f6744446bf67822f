"""Znuny as its operator has it."""

from zoneinfo import ZoneInfo

from agents.alarms.testing import Office
from tests.alarms.support import BEGAN, HOUR
from tests.support.znuny import ACCOUNT, CUSTOMER, PASSWORD, TIMEZONE


class ZnunyOffice(Office):
    """Makes the site use Znuny, and moves the tickets of earlier tests out of its sight."""

    def __init__(self, site, znuny):
        self.znuny = znuny
        for id in self._search("Incidents", "Maintenance"):
            znuny.call("TicketUpdate", TicketID=id, Ticket={"Queue": "Private"})
        login = {"user": ACCOUNT, "password": PASSWORD, "customer": CUSTOMER}
        self.settings = {"url": znuny.url, "timezone": TIMEZONE, **login}
        options = {"desk": "znuny", "installation": site.name, "znuny": dict(self.settings)}
        site.configure({f"pipelines.alarms.{key}": value for key, value in options.items()})

    async def plan(
        self, start=BEGAN - HOUR, end=BEGAN + HOUR, services=("GEANT-IP",), equipment=(), **more
    ):
        fields = {
            "WindowStart": _local(start),
            "WindowEnd": end and _local(end),
            "Services": "\n".join(services),
            "Equipment": ", ".join(equipment),
        }
        ticket = {"Title": "Planned work", "Queue": "Maintenance", "CustomerUser": CUSTOMER}
        return self.znuny.call(
            "TicketCreate",
            Ticket=ticket | {"State": "open", "Priority": "3 normal"},
            Article={"Subject": "Plan", "Body": "-", "ContentType": "text/plain; charset=utf-8"},
            DynamicField=[{"Name": key, "Value": it} for key, it in (fields | more).items() if it],
        )["TicketNumber"]

    async def close(self, ticket):
        self.change(ticket, State="closed successful")

    async def merge(self, ticket, into):
        ids = f"MergeTicketID => {self.read(ticket)['TicketID']}"
        ids += f", MainTicketID => {self.read(into)['TicketID']}"
        self.znuny.perl(f"the('Ticket')->TicketMerge({ids}, UserID => 1) or die")

    async def tickets(self):
        ids = self._search("Incidents")
        found = self.znuny.call("TicketGet", TicketID=ids)["Ticket"] if ids else []
        return [(it["TicketNumber"], it["Title"]) for it in found]

    async def notes(self, ticket):
        articles = self.read(ticket).get("Article", [])
        return [(it["Subject"], it["Body"]) for it in articles if it["Subject"] != "Plan"]

    def change(self, ticket, **changes):
        self.znuny.call("TicketUpdate", TicketNumber=ticket, Ticket=changes)

    def read(self, ticket):
        found = self.znuny.call("TicketSearch", TicketNumber=ticket, SearchInArchive="AllTickets")
        return self.znuny.call("TicketGet", AllArticles=1, **found)["Ticket"][0]

    def _search(self, *queues):
        found = self.znuny.call("TicketSearch", Queues=queues, SearchInArchive="AllTickets")
        return sorted(found.get("TicketID", []), key=int)


def _local(time):
    return f"{time.astimezone(ZoneInfo(TIMEZONE)):%Y-%m-%d %H:%M:%S}"
