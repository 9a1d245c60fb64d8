"""ARM's published update, written as plainly as possible: the speed baseline and the tests' oracle.

It shares no code with the package. Its networks are functions of one dict of weights, named as the package
names them, so that both can start from the same point.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

Tensors = dict[str, Tensor]

DISCOUNT, TAU, ALPHA, CLIP, DECAY, Q_PENALTY, CROP = 0.99, 0.005, 0.05, 5.0, 1e-5, 1e-7, 16
RATES = {("attention",): 5e-4, ("encoder", "critic"): 2.5e-3, ("actor",): 1e-3}


class PlainArm:
    def __init__(self, state: Tensors, action_bounds: Tensor) -> None:
        """`state` is an agent's policy and training state, and `action_bounds` (2, 8) is on the device."""
        self.bounds = action_bounds
        self.weights = {name: value.to(action_bounds.device, copy=True) for name, value in state.items()}
        self.optimisers = {}
        for parts, rate in RATES.items():
            trained = [w.requires_grad_() for name, w in self.weights.items() if name.split(".")[0] in parts]
            self.optimisers[parts[-1]] = torch.optim.Adam(trained, lr=rate, weight_decay=DECAY)

    def update(self, batch: Tensors, noise_next: Tensor, noise_actor: Tensor) -> Tensors:
        rgb, next_rgb = (batch[key][:, 0] / 127.5 - 1 for key in ("front_rgb", "front_rgb_tp1"))
        cloud, next_cloud = batch["front_point_cloud"][:, 0], batch["front_point_cloud_tp1"][:, 0]
        state, next_state = batch["low_dim_state"][:, 0], batch["low_dim_state_tp1"][:, 0]
        pixel, next_pixel = batch["front_pixel_coord"][:, 0], batch["front_pixel_coord_tp1"][:, 0]
        reward = batch["reward"]
        discount = DISCOUNT * (~batch["terminal"] | batch["timeout"])
        importance = 1 / torch.sqrt(batch["sampling_probabilities"] + 1e-10)
        importance = importance / importance.max()
        samples = torch.arange(len(reward), device=reward.device)

        with torch.no_grad():
            best = self.attention("attention", next_rgb, next_cloud).amin(1).flatten(1).argmax(1)
            value = self.attention("attention_target", next_rgb, next_cloud).amin(1).flatten(1)[samples, best]
            target = (reward.clamp(min=0) + discount * value).clamp(0, 100)
        maps = self.attention("attention", rgb, cloud)
        d = huber(maps[samples, :, pixel[:, 0], pixel[:, 1]], target[:, None]).sum(1)
        attention_loss = (importance * d).mean() + Q_PENALTY * maps.square().sum() / 2
        self.step("attention", attention_loss)

        now, then = (
            (crop(rgb, pixel), crop(cloud, pixel)),
            (crop(next_rgb, next_pixel), crop(next_cloud, next_pixel)),
        )
        with torch.no_grad():
            action, log_prob = self.actor(self.encoder("encoder", *then), next_state, noise_next)
            value, _ = self.critics(
                "critic_target", self.encoder("encoder_target", *then), next_state, action
            )
            target = reward[:, None] + discount[:, None] * (value.amin(1) - ALPHA * log_prob[:, None])
        value, confidence = self.critics("critic", self.encoder("encoder", *now), state, batch["action"])
        e = (huber(value, target[:, None]) * confidence - confidence.log()).mean(2)
        critic_loss = (importance.sqrt()[:, None] * e).mean(0).sum()
        self.step("critic", critic_loss)

        features = self.encoder("encoder", *now).detach()
        action, log_prob = self.actor(features, state, noise_actor)
        value, confidence = self.critics("critic", features, state, action)
        value = value.gather(2, confidence.argmax(2, keepdim=True))[:, :, 0].amin(1)
        actor_loss = (importance.sqrt() * (ALPHA * log_prob - value)).mean()
        self.step("actor", actor_loss)

        with torch.no_grad():
            for name, weight in self.weights.items():
                if "_target." in name:
                    weight.copy_(TAU * self.weights[name.replace("_target.", ".")] + (1 - TAU) * weight)
            a, c = torch.sqrt(d + 1e-10), torch.sqrt(e.mean(1) + 1e-10)
        return {
            "attention/loss": attention_loss.detach(),
            "critic/loss": critic_loss.detach(),
            "actor/loss": actor_loss.detach(),
            "priority": ((a / a.max() + c / c.max()) / 2) ** 0.7,
        }

    def step(self, part: str, loss: Tensor) -> None:
        optimiser = self.optimisers[part]
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_value_(optimiser.param_groups[0]["params"], CLIP)
        optimiser.step()

    def conv(self, name: str, x: Tensor, *, stride: int = 1, linear: bool = False) -> Tensor:
        weight, bias = self.weights[f"{name}.conv.weight"], self.weights[f"{name}.conv.bias"]
        x = functional.conv2d(
            functional.pad(x, [weight.shape[2] // 2] * 4, "replicate"), weight, bias, stride
        )
        if f"{name}.norm.weight" in self.weights:
            x = functional.group_norm(
                x, 1, self.weights[f"{name}.norm.weight"], self.weights[f"{name}.norm.bias"]
            )
        return x if linear else functional.leaky_relu(x, 0.02)

    def attention(self, part: str, rgb: Tensor, cloud: Tensor) -> Tensor:
        maps = []
        for net in (f"{part}.copies.0", f"{part}.copies.1"):
            x = torch.cat([self.conv(f"{net}.rgb", rgb), self.conv(f"{net}.cloud", cloud)], 1)
            half = self.conv(f"{net}.down.0", self.conv(f"{net}.fuse", x), stride=2)
            quarter = self.conv(f"{net}.down.1", half, stride=2)
            x = self.conv(f"{net}.after_up.0", double(self.conv(f"{net}.before_up.0", quarter)))
            x = self.conv(
                f"{net}.after_up.1", double(self.conv(f"{net}.before_up.1", torch.cat([half, x], 1)))
            )
            maps.append(self.conv(f"{net}.head", x, linear=True))
        return torch.cat(maps, 1)

    def encoder(self, part: str, rgb: Tensor, cloud: Tensor) -> Tensor:
        return torch.cat([self.conv(f"{part}.rgb", rgb), self.conv(f"{part}.cloud", cloud)], 1)

    def critics(self, part: str, features: Tensor, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        for copy in range(2):
            x = self.conv(f"{part}.stems.{copy}", torch.cat([features, tile(state), tile(action)], 1))
            for layer in range(4):
                x = self.conv(f"{part}.bodies.{copy}.{layer}", x, linear=layer == 3)
            outputs.append(x.flatten(2))
        both = torch.stack(outputs, 1)
        return both[:, :, 0], both[:, :, 1].sigmoid()

    def actor(self, features: Tensor, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        x = self.conv("actor.body", self.conv("actor.stem", torch.cat([features, tile(state)], 1))).amax(
            (2, 3)
        )
        for layer in range(3):
            name = f"actor.dense.{layer}.linear"
            x = functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])
            x = functional.leaky_relu(x, 0.02) if layer < 2 else x
        mean, log_std = x[:, :8], x[:, 8:].clamp(-40, 4)
        squashed = torch.tanh(mean + log_std.exp() * noise)
        log_prob = (-(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2).sum(1)
        log_prob = log_prob - torch.log((1 - squashed**2).clamp(min=0) + 1e-6).sum(1)
        action = self.bounds[0] + (squashed + 1) / 2 * (self.bounds[1] - self.bounds[0])
        quaternion = action[:, 3:7] / action[:, 3:7].norm(dim=1, keepdim=True)
        return torch.cat([action[:, :3], quaternion, action[:, 7:]], 1), log_prob


def huber(value: Tensor, target: Tensor) -> Tensor:
    error = (value - target).abs()
    return torch.where(error < 1, error**2 / 2, error - 0.5)


def double(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)


def tile(vector: Tensor) -> Tensor:
    return vector[:, :, None, None].repeat(1, 1, CROP, CROP)


def crop(image: Tensor, pixel: Tensor) -> Tensor:
    steps = torch.arange(CROP, device=image.device)
    rows = (pixel[:, :1] - CROP // 2).clamp(0, image.shape[2] - CROP) + steps
    columns = (pixel[:, 1:] - CROP // 2).clamp(0, image.shape[3] - CROP) + steps
    return image.take_along_dim(rows[:, None, :, None], 2).take_along_dim(columns[:, None, None, :], 3)
