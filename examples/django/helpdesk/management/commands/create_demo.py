import os
from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management.base import BaseCommand

from helpdesk.models import Status, Ticket

TICKETS = {
    "customer": [
        ("The invoice shows our old address", Status.SOLVED),
        ("Exports stop after 10,000 rows", Status.IN_PROGRESS),
    ],
    "other-customer": [("The password reset email never comes", Status.OPEN)],
}


class Command(BaseCommand):
    help = "Creates the demo's accounts, with the password in DEMO_PASSWORD, and some tickets."

    def handle(self, *args: Any, **options: Any) -> None:
        password = make_password(os.environ["DEMO_PASSWORD"])
        User.objects.create(username="agent", password=password, is_staff=True)
        for name, tickets in TICKETS.items():
            customer = User.objects.create(username=name, password=password)
            for title, status in tickets:
                Ticket.objects.create(customer=customer, title=title, status=status)
