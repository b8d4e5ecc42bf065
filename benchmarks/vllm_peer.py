"""Times vLLM's sampling for speed.py, which writes the request to standard input."""

import json
import os
import sys
import time
from pathlib import Path


def main():
    request = json.load(sys.stdin)
    defaults = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    on_processor = {"VLLM_CPU_KVCACHE_SPACE": "6", "VLLM_CPU_NUM_OF_RESERVED_CPU": "0", "GLOO_SOCKET_IFNAME": "lo"}
    os.environ.update(defaults | on_processor | {"OMP_NUM_THREADS": str(os.cpu_count())} | dict(os.environ))
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    import torch
    from vllm import LLM, SamplingParams

    options = {"enable_prefix_caching": True, "max_model_len": 256, "max_num_seqs": 512, "generation_config": "vllm"}
    # Prefixes are cached in whole blocks, and 32 tokens is the smallest block on a processor.
    options |= {"gpu_memory_utilization": 0.5} if torch.cuda.is_available() else {"block_size": 32}
    engine = LLM(request["model"], dtype=request["dtype"], **options)
    sampling = SamplingParams(n=20, max_tokens=5, top_k=request["top_k"])
    timed = []
    for prompts in [request["sets"][0][-2:], *(own[:-2] for own in request["sets"])]:  # the first warms it up
        start = time.perf_counter()
        engine.generate([{"prompt_token_ids": prompt} for prompt in prompts], sampling, use_tqdm=False)
        timed.append((time.perf_counter() - start) / len(prompts))
    print("\nseconds", json.dumps(timed[1:]))


if __name__ == "__main__":
    main()
