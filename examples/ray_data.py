"""Route a dataset on Ray, one actor for each Ollama. Usage: ray_data.py MODEL HOST [HOST ...]"""

import sys

import ray

from structured_router import Router
from structured_router.ray import RouteRows, share_hosts

model, *hosts = sys.argv[1:]
# Without RAY_ADDRESS this starts a cluster on this machine.
ray.init(include_dashboard=False)

weather_tool = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "inputSchema": {"properties": {"city": {"type": "string"}}, "required": ["city"]},
}
cities = ("Lisbon", "Oslo", "Nairobi", "Lima")
requests = ray.data.from_items([{"id": city, "prompt": f"Weather in {city}?"} for city in cities])

routed_rows = requests.map_batches(
    RouteRows,
    fn_constructor_args=(Router(model, tools=[weather_tool]), share_hosts(hosts)),
    compute=ray.data.ActorPoolStrategy(size=len(hosts)),
    batch_size=2,
    # Actors are I/O-bound: they wait for Ollama's responses.
    num_cpus=0.25,
)
for row in routed_rows.take_all():
    print(row["id"], row["calls"], row["error"] or row["review_reason"])
