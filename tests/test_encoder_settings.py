import pytest

from retinacast.errors import InputError
from retinacast.settings.encoders import check_image_encoder, is_pretrained, weights_digest

OWN = ("multiscale", "linear")


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("VGG16", "vgg16"),
        ("EfficientNetV2B0", "efficientnetv2b0"),
        ("custom", "custom"),
        ("Some/Model", "Some/Model"),
        ("gone.keras", "gone.keras"),
        ("C:\\gone", "C:\\gone"),
    ],
)
def test_a_pretrained_encoder_is_known_by_its_name_alone(name, kept):
    assert check_image_encoder(name, OWN, 224) == kept
    assert is_pretrained(kept)


def test_a_folder_is_kept_so_that_the_setting_holds_after_it_has_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("retfound", "linear"):
        (tmp_path / name).mkdir()
    kept = check_image_encoder("retfound", OWN, 224)
    (tmp_path / "retfound").rmdir()
    assert check_image_encoder(kept, OWN, 224) == "./retfound"
    assert not is_pretrained(check_image_encoder("linear", OWN, 224))


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("multiscal", 64, "Did you mean 'multiscale'"),
        ("DenseNet-121", 64, "Did you mean 'densenet121'"),
        ("", 64, "Choose from: .*linear.*facebook/dinov2-base"),
        ("InceptionV3", 64, "75 or more"),
    ],
)
def test_a_mistake_gives_one_line(name, size, message):
    with pytest.raises(InputError, match=message) as error:
        check_image_encoder(name, OWN, size)
    assert "\n" not in str(error.value)


def test_the_digest_follows_the_contents_of_the_weights_and_nothing_else(tmp_path):
    for folder in (first := tmp_path / "a", second := tmp_path / "b"):
        folder.mkdir()
        (folder / "model.safetensors").write_text("weights")
    (second / "notes.md").write_text("unread")
    before = weights_digest(first)
    assert before == weights_digest(str(second)) != ""
    (first / "model.safetensors").write_text("other weights")
    (second / "preprocessor_config.json").write_text("{}")
    assert len({before, weights_digest(first), weights_digest(second)}) == 3
    assert weights_digest(first / "model.safetensors") != weights_digest(second / "model.safetensors")
    assert weights_digest("") == weights_digest("facebook/dinov2-base") == ""
