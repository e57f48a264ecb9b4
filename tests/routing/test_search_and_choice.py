"""The compiled searches against NetworkX, finite differences and dense linear algebra."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from krl_dynamics import KRLRouter
from krl_dynamics.routing import choice
from krl_dynamics.routing.graph import starts
from krl_dynamics.routing.search import Costs, Tree
from krl_dynamics.routing.trips import Routes, cheapest, edge_f1

WHEN = np.array([1.0, 0.4])


def tangle(seed, nodes=7, extra=16):
    """A ring plus random edges, so with parallel edges and self-loops, and random costs on edges and turns."""
    generator = np.random.default_rng(seed)
    u, v = np.c_[[range(nodes), np.roll(range(nodes), 1)], generator.integers(nodes, size=(2, extra))]
    graph = KRLRouter(pd.DataFrame({"u": u, "v": v, "length": generator.uniform(0.2, 0.6, len(u))})).graph()
    effects, turns = generator.normal(size=(len(u), 2)) / 4, generator.uniform(0, 0.3, len(graph.turns[0]))
    return graph, Costs(graph.cost, effects, turns)


def policy(graph, costs, goal):
    """The probability of the next edge after each edge, and from each node, with NetworkX's costs to the goal."""
    cost, line = costs.base * np.exp(costs.effects @ WHEN), nx.DiGraph()
    steps = np.full((len(cost), len(cost)), np.inf)
    steps[graph.turns] = costs.turns + cost[graph.turns[1]]
    line.add_weighted_edges_from((b, a, steps[a, b]) for a, b in zip(*graph.turns, strict=True))
    found = nx.multi_source_dijkstra_path_length(line, set(np.flatnonzero(graph.head == goal)))
    remaining = np.array([found[edge] for edge in range(len(cost))])
    onward = np.exp(-steps - remaining)
    first = np.exp(-cost - remaining) * (graph.tail == np.arange(len(graph.nodes))[:, None])
    return onward / (onward.sum(1) + (graph.head == goal))[:, None], first / first.sum(1)[:, None], steps, remaining


@given(st.integers(0, 10_000))
def test_dijkstra_agrees_with_networkx_on_multigraphs_with_free_edges(seed):
    generator = np.random.default_rng(seed)
    roads = nx.MultiDiGraph()
    roads.add_weighted_edges_from(generator.integers([12, 12, 4], size=(30, 3)).tolist())
    trips = [(a, b, cost) for a, row in nx.all_pairs_dijkstra_path_length(roads) for b, cost in row.items()]
    origins, destinations, _ = zip(*trips, strict=True)
    routes = KRLRouter(roads, cost="weight", residual="none").fit([]).predict(origins, destinations)
    for (origin, destination, cost), route in zip(trips, routes, strict=True):
        assert [origin, *(edge[1] for edge in route)] == [*(edge[0] for edge in route), destination]
        assert sum(roads.edges[edge]["weight"] for edge in route) == cost


@pytest.mark.parametrize("seed", range(5))
def test_routes_are_the_cheapest_with_turn_costs_and_departure_terms(seed):
    graph, costs = tangle(seed)
    _, _, steps, remaining = policy(graph, costs, goal=0)
    cost, origins = costs.base * np.exp(costs.effects @ WHEN), np.arange(1, 7)
    routes = cheapest(graph.links, costs, np.tile(WHEN, (6, 1)), origins, 0 * origins)
    for origin, route in zip(origins, routes, strict=True):
        least = (cost + remaining)[graph.tail == origin].min()
        assert cost[route[0]] + steps[route[:-1], route[1:]].sum() == pytest.approx(least)


def walks(graph, seed):
    """Random walks that end at node 0, and may pass it before, as one bundle."""
    generator, found = np.random.default_rng(seed), []
    for node in (2, 4, 0):
        route = []
        while len(route) < 3 or node != 0:
            route.append(generator.choice(np.flatnonzero(graph.tail == node)))
            node = graph.head[route[-1]]
        found.append(route)
    routes = Routes(np.concatenate(found), starts([len(route) for route in found]))
    return routes, choice.Bundles(np.arange(3), np.array([0, 3]), np.array([0]), WHEN[None].copy())


def loss_and_slopes(graph, costs, routes, bundles):
    slopes = Costs(*map(np.zeros_like, costs))
    return choice.surprise(graph.links, costs, Tree.empty(graph.links), routes, bundles, np.array([0]), slopes), slopes


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_is_that_of_the_stated_choice_model(seed):
    graph, costs = tangle(seed)
    routes, bundles = walks(graph, seed)
    onward, first, _, _ = policy(graph, costs, goal=0)
    chances = np.concatenate(
        [[first[graph.tail[r[0]], r[0]], *onward[r[:-1], r[1:]], 1 - onward[r[-1]].sum()] for r in routes.lists()]
    )
    expected = choice.TOLERANCE * np.log(1 - np.log(chances) / choice.TOLERANCE).sum()
    assert loss_and_slopes(graph, costs, routes, bundles)[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("field", ["effects", "turns"])
def test_slopes_match_finite_differences(field):
    graph, costs = tangle(3)
    data, values = walks(graph, 3), getattr(costs, field)
    differences = np.empty_like(values)
    for index in np.ndindex(values.shape):
        step = np.zeros_like(values)
        step[index] = 1e-6
        up, down = (loss_and_slopes(graph, costs._replace(**{field: values + s}), *data)[0] for s in (step, -step))
        differences[index] = (up - down) / 2e-6
    assert np.abs(differences).max() > 0.1
    np.testing.assert_allclose(getattr(loss_and_slopes(graph, costs, *data)[1], field), differences, atol=1e-6)


def test_expected_passages_solve_the_markov_chain():
    graph, costs = tangle(1)
    onward, first, _, _ = policy(graph, costs, goal=0)
    expected = np.zeros(len(graph.tail))
    choice.passages(graph.links, costs, Tree.empty(graph.links), WHEN, 3, 0, expected)
    # Shares below 1e-7 are dropped along the way.
    np.testing.assert_allclose(expected, np.linalg.solve(np.eye(len(expected)) - onward.T, first[3]), atol=1e-5)


def test_f1_counts_each_edge_once():
    assert edge_f1([[1, 2, 3, 2], [1], [1]], [[2, 4], [], [1]]).tolist() == [0.4, 0, 1]
