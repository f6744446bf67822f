---
# The web service that streamapp's Znuny desk calls. Import it under Admin > Web Services, or:
#   bin/otrs.Console.pl Admin::WebService::Add --name streamapp --source-path streamapp.yml
Description: Tickets for network alarms, from streamapp
Debugger:
  # At a lower threshold Znuny keeps every request, with the account's password.
  DebugThreshold: error
  TestMode: '0'
Provider:
  Operation:
    TicketCreate:
      Type: Ticket::TicketCreate
    TicketGet:
      Type: Ticket::TicketGet
    TicketHistoryGet:
      Type: Ticket::TicketHistoryGet
    TicketSearch:
      Type: Ticket::TicketSearch
    TicketUpdate:
      Type: Ticket::TicketUpdate
  Transport:
    Type: HTTP::REST
    Config:
      MaxLength: '1000000'
      # All by POST, so that the login is in no URL and no access log.
      RouteOperationMapping:
        TicketCreate:
          RequestMethod: [POST]
          Route: /TicketCreate
        TicketGet:
          RequestMethod: [POST]
          Route: /TicketGet
        TicketHistoryGet:
          RequestMethod: [POST]
          Route: /TicketHistoryGet
        TicketSearch:
          RequestMethod: [POST]
          Route: /TicketSearch
        TicketUpdate:
          RequestMethod: [POST]
          Route: /TicketUpdate
