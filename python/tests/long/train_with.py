"""train_with.py FRAMEWORK BACKEND FILE: trains a small model on two ranks, and saves its weights and what carried them.

Where BACKEND is "default", the program is as its framework's users write it, with no word of Tutti.
"""

import sys
import tempfile

import torch
import torch.distributed as dist

framework, backend, file = sys.argv[1:]
named = None if backend == "default" else backend


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))

    def forward(self, x, labels):
        return {"loss": (self.layers(x) - labels).square().mean()}


def samples():
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(1))
    return [{"x": x, "labels": x.sum(0, keepdim=True).sin()} for x in inputs]


def batches():
    return torch.utils.data.DataLoader(samples(), batch_size=4)


def save(model):
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    assert not torch.equal(weights, torch.nn.utils.parameters_to_vector(Model().parameters()))
    carrier = dist.group.WORLD._get_backend(torch.device("cpu"))
    if dist.get_rank() == 1:
        torch.save((weights, hasattr(carrier, "counter") and carrier.counter("calls")), file)
    dist.barrier()


def with_accelerate():
    from accelerate import Accelerator

    if named:
        dist.init_process_group(named)
    accelerator, model = Accelerator(cpu=True), Model()
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.05), batches())
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(loss := model(**batch)["loss"])
        optimizer.step()
        assert len(accelerator.gather(loss.detach()[None])) == 2
    save(model)


def with_trainer():
    from transformers import Trainer, TrainingArguments

    if named:
        dist.init_process_group(named)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, use_cpu=True, report_to="none", save_strategy="no", logging_steps=2)
        Trainer(model := Model(), arguments, train_dataset=samples()).train()
    save(model)


def with_lightning():
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(Model, lightning.LightningModule):
        def training_step(self, batch):
            loss = self(**batch)["loss"]
            self.log("loss", loss, sync_dist=True, on_epoch=True, batch_size=4)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    strategy = DDPStrategy(process_group_backend=named)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=2, **quiet)
    trainer.fit(model := Module(), batches())
    save(model)


def with_ray():
    import ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer, prepare_data_loader, prepare_model

    def loop():
        model = prepare_model(Model())
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for batch in prepare_data_loader(batches()):
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()
        save(model)

    with tempfile.TemporaryDirectory() as folder:
        ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=folder)
        two, here = ScalingConfig(num_workers=2), RunConfig(storage_path=folder)
        TorchTrainer(loop, scaling_config=two, run_config=here, torch_config=TorchConfig(backend=named)).fit()
        ray.shutdown()


if __name__ == "__main__":
    globals()[f"with_{framework}"]()
