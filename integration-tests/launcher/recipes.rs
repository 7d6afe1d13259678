//! The shipped recipes, against the lines that their programs print and the programs that they must tell apart.

use std::{fs, sync::Arc};

use preflight_core::recipe::Recipe;
use preflight_testbed::require;
use regex::Regex;

use super::{Slice, image};
use crate::support::repository;

/// The shipped recipes, in the order in which they are tried.
fn shipped() -> Vec<Recipe> {
    let folder = repository("services/common/core/recipes");
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
        .iter()
        .map(|file| Recipe::parse(&fs::read_to_string(file).unwrap()).unwrap())
        .map(Arc::unwrap_or_clone)
        .collect()
}

pub(super) fn recipe(name: &str) -> Recipe {
    shipped().into_iter().find(|recipe| recipe.name == name).unwrap()
}

fn matches_whole(pattern: &str, text: &str) -> bool {
    Regex::new(&format!("^(?:{pattern})$")).unwrap().is_match(text)
}

#[test]
fn each_entry_point_has_one_recipe_and_its_relatives_have_none() {
    let recipes = shipped();
    for (program, expected) in [
        ("MaxText/train.py", "maxtext"),
        ("src.maxtext.trainers.pre_train.train", "maxtext"),
        ("MaxText.elastic_train", "maxtext"),
        ("maxtext.trainers.pre_train.train_compile", ""),
        ("MaxText.decode", ""),
        ("MaxText.sft_trainer", "maxtext-post-training"),
        ("src/MaxText/rl/train_rl.py", "maxtext-post-training"),
        ("maxtext.trainers.post_train.sft.train_sft", "maxtext-post-training"),
        ("src.maxdiffusion.train_wan", "maxdiffusion"),
        ("src/maxdiffusion/train.py", "maxdiffusion-stable-diffusion"),
        ("src/maxdiffusion/generate_wan.py", ""),
        ("axlearn.common.launch_trainer_main", "axlearn"),
        ("torchprime/torch_xla_models/train.py", "torchprime"),
        ("examples/pytorch/language-modeling/run_clm.py", "huggingface-language-model"),
        ("run_clm_no_trainer.py", ""),
        ("torchtitan.train", "torchtitan"),
        ("/workspace/Megatron-LM/pretrain_gpt.py", "megatron-lm"),
        ("/opt/NeMo/examples/nlp/language_modeling/megatron_gpt_pretraining.py", "nemo"),
        ("train.py", ""),
    ] {
        let knows =
            |recipe: &&Recipe| recipe.matcher.programs.iter().any(|pattern| matches_whole(pattern.as_str(), program));
        let names: Vec<_> = recipes.iter().filter(knows).map(|recipe| recipe.name.as_str()).collect();
        assert_eq!(names.join(" and "), expected, "{program}");
    }
}

#[test]
fn proofs_find_the_training_loss() {
    for (name, line) in [
        ("maxtext", "completed step: 0, seconds: 1.5, TFLOP/s/device: 9.1, loss: LOSS"),
        ("maxtext", "completed step: 0, seconds: 0.01, total_weights: 64, loss: LOSS, lm_loss: 2.0, perplexity: 7.4"),
        ("maxdiffusion", "completed step: 0, seconds: 80.2, TFLOP/s/device: 40.0, loss: LOSS"),
        ("axlearn", "trainer.py:390] gpt_trainer process   0 step        1] loss=LOSS aux={'total_loss': 2.0}"),
        ("torchprime", "INFO - Epoch: 0.0000, step: 0, loss: LOSS, grad_norm: 1.0, lr: 1.00e-04"),
        ("huggingface-language-model", "{'loss': LOSS, 'grad_norm': 1.0, 'epoch': 1.0}"),
        ("huggingface-language-model", "{'loss': 'LOSS', 'grad_norm': '1', 'epoch': '1'}"),
        ("torchtitan", "[titan] - root - INFO - step:  1  loss:  LOSS  grad_norm:  1.0000  memory: 1.0GiB(1.0%)"),
        (
            "megatron-lm",
            " [2026-01-01] iteration        1/  508626 | global batch size: 288 | lm loss: LOSS | loss scale: 1 |",
        ),
        ("nemo", "finished step 0 with loss LOSS"),
    ] {
        let proof = Regex::new(recipe(name).proof.unwrap().pattern.as_str()).unwrap();
        for loss in ["10.871", "1.087E+01", "nan"] {
            assert_eq!(&proof.captures(&line.replace("LOSS", loss)).expect(line)["loss"], loss);
        }
    }
}

#[test]
fn a_device_test_is_short_and_self_contained_and_starts_the_accelerator() {
    let code = recipe("device-test").matcher.code.unwrap();
    let occurs =
        |pattern: &preflight_core::recipe::Search, text: &str| Regex::new(pattern.as_str()).unwrap().is_match(text);
    let accepts = |text: &str| occurs(&code.needs, text) && !code.forbids.iter().any(|pattern| occurs(pattern, text));
    for text in [
        "import jax; print('devices:', jax.device_count())",
        "for _ in range(100):\n  x = jax.numpy.dot(x, x)  # wait a while\n  time.sleep(0.5)",
        "for gpu in range(torch.cuda.device_count()): print(torch.cuda.get_device_name(gpu))",
        "print(torch.ones(8, device='cuda').sum())",
        "print(torch.ones(8).to(xm.xla_device()))",
    ] {
        assert!(accepts(text), "{text}");
    }
    for text in ["import jax; print(jax.__version__)", "print(torch.cuda.is_available())", "print(ray.nodes())"] {
        assert!(!accepts(text), "{text}");
    }
    for rest in [
        "while True: step()",
        "for step in range(100_000): pass",
        "for step in range(5000): pass",
        "for step in range(steps): pass",
        "for step in range(10**6): pass",
        "for step in range(int(os.environ['STEPS'])): pass",
        "for epoch in range(90):\n  for batch in range(500): pass",
        "jax.lax.fori_loop(0, n, step, x)",
        "time.sleep(3600)",
        "time.sleep(6 * 600)",
        "np.save('/data/out', x)",
        "open('/data/in').read()",
        "path = 'gs://bucket/data'",
        "os.system('python train.py')",
    ] {
        assert!(!accepts(&format!("jax.devices()\n{rest}")), "{rest}");
    }
}

#[test]
fn each_harness_loads_on_python_3_9_and_imports_no_framework() {
    require!(UserNamespaces);
    let trainer = "launch -c 'import sys; exit(9 if \"jax\" in sys.modules else 7)'";
    for recipe in shipped() {
        if let Some(harness) = &recipe.harness {
            let ending = Slice::tpu(1, 1).harness(harness).run_one(&image("jax-old"), trainer);
            assert_eq!(ending.code, 7, "{}:\n{}", recipe.name, ending.log);
        }
    }
}

#[test]
fn megatrons_harness_asks_for_two_steps_and_follows_either_form_of_its_tokenizers_builder() {
    require!(UserNamespaces);
    let builder =
        "def _build_tokenizer(*given): print('built', [getattr(it, 'tokenizer', it).tokenizer_type for it in given])";
    // /dev stands for a volume, as a file system of its own.
    let trainer = "import sys; from types import SimpleNamespace as N; from megatron.training.global_vars import _build_tokenizer as build\n\
        settings = lambda: N(vocab_file='/dev/gpt2-vocab.json', tokenizer_type='GPT2BPETokenizer')\n\
        build(settings()); build(N(tokenizer=settings()), settings()); print(*sys.argv[-2:])";
    let image =
        image("python").file("/workspace/megatron/training/global_vars.py", builder).file("/workspace/t.py", trainer);
    let ending = Slice::tpu(1, 1)
        .harness(&recipe("megatron-lm").harness.unwrap())
        .run_one(&image, "launch t.py --exit-interval 1");
    ending.assert_logs("built ['NullTokenizer']\nbuilt ['NullTokenizer', 'NullTokenizer']\n--exit-interval 2\n");
}
