# A program in the manifest that is a smoke test already: it starts JAX or PyTorch on the accelerator, reads and writes
# nothing, and plainly ends soon. It runs unchanged, and the launcher's probe supplies the proof.
name: device-test
match:
  code:
    imports: [jax, numpy, torch, torch_xla, pathwaysutils, ray, functools, math, os, platform, pprint, socket, sys, time]
    needs: >-
      (?x) \bjax\.((local_)?device_count|(local_)?devices|process_(index|count)|default_backend|device_put|pmap|jit)\(
      | \b(jnp|jax\.numpy|jax\.random)\.\w+\(
      | \.cuda\( | (device\s*=|\.to\(|\.device\()\s*f?["']cuda | \bcuda\.(get_device_(name|properties)|set_device)\(
      | \b(xla_device|torch_xla\.device)\(
    forbids:
      # Loops of unknown or great length.
      - '(?m)(^|[;:])\s*while\b'
      - '\b(while_loop|fori_loop|scan|iter)\('
      - '\brange\([^()]*[A-Za-z_*][^()]*\)'
      - '\brange\([^()]*\b(int|round|max|min|pow|len)\('
      - '\brange\([^)]*\d{4}'
      - '(?s)\brange\([^)]*\d{3}.*\brange\([^)]*\d{2}|\brange\([^)]*\d{2}.*\brange\([^)]*\d{3}'
      - '\bin\s+[\w.]*arange\('
      - '\bfor\b[^:\n]*\bin\b[^:\n]*\*'
      - '\bsleep\(\s*([^\d\s]|\d\d|[\d.]+\s*[^\d.\s)])'
      # Data, files, servers and other programs.
      - '://'
      - '\b(open|input|eval|exec|__import__|getattr)\('
      - '\b(load|save)\w*\(|\b(fromfile|tofile|memmap|genfromtxt)\b|DataLoader'
      - '\b(torch\.hub|ray\.(data|train|tune|serve|rllib)|checkpoint)\b'
      - '\bos\.(system|popen|exec|spawn|posix_spawn|fork|kill|_exit|remove|unlink|rmdir|rename|replace|m(ake|k)dir|write)'
      - '\bfrom\s+(os|ray|socket|time)\s+import\b'
      - '\bsocket\.(socket|create_)|\b(start_trace|profiler\.trace)\b'
    max_lines: 120
not_covered:
  - any training, since the job itself only tests its devices
