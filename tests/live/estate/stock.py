"""Django, which queries PostgreSQL with psycopg."""

import os
from urllib.parse import urlsplit

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

where = urlsplit(os.environ["DATABASE_URL"])
database = {"NAME": "postgres", "USER": where.username, "HOST": where.hostname, "PORT": where.port}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
)


def take(request, item):
    with connection.cursor() as cursor:
        cursor.execute("SELECT %s AS taken", [item])
    return HttpResponse()


urlpatterns = [path("stock/<item>", take)]
application = get_asgi_application()
