"""Methods that train one network against another."""

import copy
import itertools

import pytest
import torch

from tests.plugins.objectives.helpers import (
    CLASSES,
    EVEN,
    FEATURES,
    adam,
    assert_close,
    assert_same,
    build,
    ce,
    copies,
    descend,
    domains_of,
    gradient,
    inputs_to,
    layout,
    mean,
    random_batch,
    row_losses,
    update,
    updates,
)


@pytest.mark.verifies("DANN", "CDANN")
@pytest.mark.parametrize("name", ["DANN", "CDANN"])
@pytest.mark.parametrize(("turns", "penalty"), [("GDGD", 0.0), ("DGDDGD", 0.7)])
def test_dann(name, turns, penalty):
    """Both players' turns, against a loop over examples with each one's own gradient penalty."""
    hparams = {"lambda": 0.6, "grad_penalty": penalty, "beta1": 0.3, "mlp_width": 7}
    hparams |= {"lr_g": 0.03, "lr_d": 0.01, "weight_decay_g": 0.02, "weight_decay_d": 0.04}
    algorithm = build(name, hparams | {"d_steps_per_g_step": len(turns) // 2 - 1})
    network, critic = copies(algorithm, "backbone", "discriminator")
    main = adam(network, lr=0.03, weight_decay=0.02, betas=(0.3, 0.9))
    other = adam(critic, lr=0.01, weight_decay=0.04, betas=(0.3, 0.9))
    for step, turn in enumerate(turns):
        # Some batches lack the last class, and some a lower one, which CDANN tells apart.
        classes = torch.tensor([[0, 2], [0, 1]][step // 2 % 2])
        batch = random_batch(y=classes[torch.randint(2, [12])])
        update(algorithm, batch)
        z, labels, adversarial = network.features(batch.x), batch.y.tolist(), 0
        for row, label, domain in zip(z, labels, batch.domain, strict=True):
            if name == "DANN":
                guess, weight = critic(row), 1 / 12
            else:
                guess = critic.network(row + critic.embedding.weight[label])
                weight = 1 / (labels.count(label) * (1 + max(labels)))
            [loss] = row_losses([guess], [domain])
            [slope] = torch.autograd.grad(loss, row, create_graph=True)
            adversarial = adversarial + weight * loss + penalty * (slope @ slope) / 12
        if turn == "D":
            descend(adversarial, other)
        else:
            descend(ce(network.head(z), batch.y) - 0.6 * adversarial, main)
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.discriminator, critic)


@pytest.mark.parametrize("name", ["DANN", "ADRMX"])
def test_the_discriminator_has_the_depth_width_and_dropout_asked_for(name):
    critic = build(
        name, {"mlp_width": 7, "mlp_depth": 3, "mlp_dropout": 0.1}, domains=4
    ).discriminator
    assert layout(critic) == [(FEATURES, 7), "Dropout", "ReLU", (7, 7), "Dropout", "ReLU", (7, 4)]
    assert {layer.p for layer in critic if isinstance(layer, torch.nn.Dropout)} == {0.1}


def supervised_contrast(z, y):
    unit, terms = [row / row.norm() for row in z], []
    for i in range(len(y)):
        scores = {j: (unit[i] @ unit[j] / 0.07).exp() for j in range(len(y)) if j != i}
        total = sum(scores.values())
        if positives := [j for j in scores if y[j] == y[i]]:
            terms.append(mean(-(scores[j] / total).log() for j in positives))
    return sum(terms) / (len(terms) + 1)


@pytest.mark.verifies("ADRMX")
def test_adrmx():
    """Six turns, against the six terms summed over rows and pairs; remixed rows share a class."""
    weights = {"cnt_lambda": 0.3, "dclf_lambda": 0.6, "rmxd_lambda": 1.4, "disc_lambda": 0.8}
    algorithm = build("ADRMX", weights | {"mlp_width": 7, "mlp_depth": 3}, domains=2)
    names = "backbone", "domain_backbone", "invariant_head", "discriminator"
    label_net, domain_net, h2, critic = networks = copies(algorithm, *names)
    for head, outputs in [(label_net.head, CLASSES), (h2, CLASSES), (domain_net.head, 2)]:
        assert layout(head) == [(12, 6), "ReLU", (6, 3), "ReLU", (3, outputs)]
    main = adam(label_net, domain_net, h2, weight_decay=0, betas=(0.5, 0.9))
    other = adam(critic, weight_decay=0, betas=(0.5, 0.9))
    seen, y = inputs_to(algorithm.backbone.head), [1, 0, 2, 2, 0, 2, 0, 2]  # class 1 has no pair
    for turn in "DGDDGD":
        seen.clear()
        update(algorithm, batch := random_batch((4, 4), y=torch.tensor(y)))
        a, b = label_net.features(batch.x), domain_net.features(batch.x)
        c = a - b
        adversarial = ce(critic(c), batch.domain)
        if turn == "D":
            descend(adversarial, other)
        else:
            [remixed] = [rows for rows in seen if len(rows) == CLASSES]
            remix = 0
            for label in (0, 2):
                pairs = itertools.permutations(range(8), 2)
                [(i, j)] = [(i, j) for i, j in pairs if torch.allclose(c[i] + b[j], remixed[label])]
                assert y[i] == y[j] == label
                remix = remix + ce([label_net.head(c[i] + b[j])], [label]) / CLASSES
            loss = ce(label_net.head(a), y) + ce(h2(c), y) + 1.4 * remix - 0.8 * adversarial
            loss = loss + 0.6 * ce(domain_net.head(b), batch.domain)
            descend(loss + 0.3 * (supervised_contrast(a, y) + supervised_contrast(c, y)), main)
        for name, network in zip(names, networks, strict=True):
            assert_same(getattr(algorithm, name), network)
    assert_close(algorithm.eval()(batch.x), label_net.eval()(batch.x))


@pytest.mark.verifies("URM")
@pytest.mark.parametrize(("output", "low", "smoothing"), [("tanh", -1, 0.0), ("relu", 0, 0.1)])
def test_urm(output, low, smoothing):
    """Three updates of both players, against binary cross-entropies written out."""
    hparams = {"urm_adv_lambda": 0.4, "urm_generator_output": output, "urm_discriminator_lr": 0.003}
    hparams |= {
        "urm_discriminator_hidden_layers": 2,
        "urm_discriminator_label_smoothing": smoothing,
    }
    algorithm, squash = build("URM", hparams), getattr(torch, output)
    network, critic = copies(algorithm, "backbone", "discriminator")
    assert layout(critic) == [
        (FEATURES, 100),
        *["LeakyReLU", (100, 100)] * 2,
        "LeakyReLU",
        (100, 1),
    ]
    main, other, seen = adam(network), adam(critic, lr=0.003), inputs_to(algorithm.discriminator)

    def bce(rows, target):
        p = 1 / (1 + (-critic(rows)).exp())
        return -(target * p.log() + (1 - target) * (1 - p).log()).mean()

    for _, batch in updates(algorithm, [EVEN] * 3):
        z = squash(network.features(batch.x))
        [noise] = [rows for rows in seen if not torch.allclose(rows, z)]
        seen.clear()
        assert noise.shape == z.shape
        assert low <= noise.min() < low + 0.1
        assert 0.9 < noise.max() <= 1
        descend(ce(network.head(z), batch.y) + 0.4 * bce(z, 1), main)
        descend(bce(noise, 1 - smoothing) + 0.4 * bce(z.detach(), 0), other)
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.discriminator, critic)
    assert_close(algorithm.eval()(batch.x), network.head(squash(network.eval().features(batch.x))))


@pytest.mark.verifies("Transfer")
@pytest.mark.parametrize(("delta", "gda"), [(50.0, False), (0.05, True)])
def test_transfer(delta, gda):
    """Three updates, against projected ascent on a copy of the head, in and on the ball."""
    hparams = {"t_lambda": 0.7, "delta": delta, "d_steps_per_g": 3, "lr_d": 0.2, "gda": gda}
    algorithm = build("Transfer", hparams)
    [network] = copies(algorithm, "backbone")
    adversary, optimizer = copy.deepcopy(network.head), adam(network)

    def gap(features):
        risks = [ce(adversary(z), y) for z, y in features]
        return max(risks) - min(risks)

    for _, batch in updates(algorithm, [EVEN, (3, 0, 5), EVEN]):
        domains = domains_of(batch).values()
        descend(ce(network(batch.x), batch.y), optimizer)
        optimizer.zero_grad()
        (0.7 * gap([(network.features(x), y) for x, y in domains])).backward()
        optimizer.step()
        features = [(network.features(x).detach(), y) for x, y in domains]
        adversary = copy.deepcopy(network.head)
        centre = torch.nn.utils.parameters_to_vector(network.head.parameters()).detach()
        point = centre
        for _ in range(3):
            slopes = gradient(0.7 * gap(features), adversary)
            point = point + 0.2 * torch.cat([slope.flatten() for slope in slopes])
            distance = (point - centre).norm()
            assert (distance > delta) == (delta < 1)
            if distance > delta:
                point = centre + (point - centre) * delta / distance
            torch.nn.utils.vector_to_parameters(point, adversary.parameters())
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.adversary, adversary)


@pytest.mark.verifies("SagNet")
def test_sagnet(record):
    """Three updates, against three Adams and styles swapped one example at a time."""
    algorithm = build("SagNet", {"sag_w_adv": 0.6})
    network, style_head = copies(algorithm, "backbone", "style_head")
    assert not torch.equal(style_head.weight, network.head.weight)
    of_stages, of_content, of_style = adam(network.stages), adam(network.head), adam(style_head)
    permutations, shares = record(torch, "randperm"), record(torch, "rand_like")

    def style(row):
        centre = row.sum() / FEATURES
        return centre, ((row - centre) ** 2).sum() / (FEATURES - 1)

    def content(row):
        centre, variance = style(row)
        return (row - centre) / (variance + 1e-5).sqrt()

    def styled(plain, centre, variance):
        return plain * (variance + 1e-5).sqrt() + centre

    def on_partners_content(x):
        z = network.features(x)
        partners = enumerate(permutations.pop(0))
        return torch.stack([styled(content(z[j]).detach(), *style(z[i])) for i, j in partners])

    for _, batch in updates(algorithm, [EVEN] * 3):
        z, rows = network.features(batch.x), []
        for row, j, w in zip(z, permutations.pop(0), shares.pop().flatten(), strict=True):
            pairs = zip(style(row), style(z[j]), strict=True)
            rows.append(styled(content(row), *(w * own + (1 - w) * other for own, other in pairs)))
        descend(ce(network.head(torch.stack(rows)), batch.y), of_stages, of_content)
        descend(ce(style_head(on_partners_content(batch.x)), batch.y), of_style)
        guesses = style_head(on_partners_content(batch.x))
        descend(0.6 * mean(ce(guesses, [label] * 12) for label in range(CLASSES)), of_stages)
        assert_same(algorithm.backbone, network)
        assert_same(algorithm.style_head, style_head)
    assert_close(algorithm.eval()(batch.x), network.eval()(batch.x))


@pytest.mark.verifies("CrossGrad")
def test_crossgrad():
    """Three updates of both networks, against inputs pushed by the other's clipped gradient."""
    algorithm = build("CrossGrad", {"crossgrad_eps": 3.0, "crossgrad_alpha": 0.3}, domains=2)
    label_net, domain_net = copies(algorithm, "backbone", "domain_network")
    assert layout(domain_net.head) == [(FEATURES, 2)]
    of_labels, of_domains, sizes = adam(label_net), adam(domain_net), []
    for _, batch in updates(algorithm, [(2, 2)] * 3):
        x = batch.x.clone().requires_grad_()
        risks = ce(label_net(x), batch.y), ce(domain_net(x), batch.domain)
        slopes = [torch.autograd.grad(risk, x, retain_graph=True)[0] for risk in risks]
        sizes += torch.cat(slopes).abs().flatten().tolist()
        x_f, x_g = (batch.x + 3 * slope.clip(-0.1, 0.1) for slope in slopes)
        descend(0.7 * risks[0] + 0.3 * ce(label_net(x_g), batch.y), of_labels)
        descend(0.7 * risks[1] + 0.3 * ce(domain_net(x_f), batch.domain), of_domains)
        assert_same(algorithm.backbone, label_net)
        assert_same(algorithm.domain_network, domain_net)
    assert min(sizes) < 0.1 < max(sizes)
