"""Runs in the engine's environment, where importing takes a minute: a JSON list in, one out.

python inside.py validate|tokenize INPUT OUTPUT
"""

import argparse
import json
import sys
from pathlib import Path


def validate(job):
    """What the program's own code makes of a command line, or why it refuses it.

    vLLM's config needs the model's, so it is built from a second command, which may name a stand-in.
    """
    command, to_build = job
    try:
        return (
            validate_vllm(command[2:], to_build[2:])
            if command[0] == "vllm"
            else validate_sidecar(command[2:])
        )
    except (Exception, SystemExit) as error:
        return {"error": repr(error)}


def validate_vllm(arguments, to_build):
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser())
    validate_parsed_serve_args(parser.parse_args(arguments))
    args = parser.parse_args(to_build)
    args.model = args.model_tag
    config = AsyncEngineArgs.from_cli_args(args).create_engine_config()
    transfer, drafts = config.kv_transfer_config, config.speculative_config
    return {
        "tp": config.parallel_config.tensor_parallel_size,
        "dp": config.parallel_config.data_parallel_size,
        "ep": config.parallel_config.enable_expert_parallel,
        "dcp": config.parallel_config.decode_context_parallel_size,
        "connector": transfer and KVConnectorFactory.get_connector_class(transfer).__name__,
        "rates": drafts and drafts.synthetic_acceptance_rates,
        "flags": sorted(parser._option_string_actions),
    }


def validate_sidecar(arguments):
    from lmcache.cli.commands.server import ServerCommand
    from lmcache.v1.distributed.config import parse_args_to_config
    from lmcache.v1.multiprocess.config import parse_args_to_mp_server_config

    ServerCommand().add_arguments(parser := argparse.ArgumentParser())
    args = parser.parse_args(arguments)
    server, storage = parse_args_to_mp_server_config(args), parse_args_to_config(args)
    return {"chunk_tokens": server.chunk_size, "bytes": storage.l1_manager_config.memory_config.size_in_bytes}


def tokenize(model_and_texts):
    from tokenizers import Tokenizer

    model, texts = model_and_texts
    return [
        found.ids for found in Tokenizer.from_pretrained(model).encode_batch(texts, add_special_tokens=False)
    ]


if __name__ == "__main__":
    job = {"validate": validate, "tokenize": tokenize}[sys.argv[1]]
    Path(sys.argv[3]).write_text(
        json.dumps([job(item) for item in json.loads(Path(sys.argv[2]).read_text())])
    )
