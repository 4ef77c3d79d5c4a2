"""The smallest config that runs every part of the pipeline, on `inputs.write_benchmark` data."""

from issnet_jax.configs import small


def get_config():
    config = small.get_config()
    config.data.update(image_size=36, stored_size=40)
    config.teacher.update(steps=4, batch_size=4, width=2, classifier_width=2, checkpoint_every=2)
    config.teacher.update(classifier_steps=2, classifier_batch_size=4, held_out=0.2)
    # The paper's decoder. tests/integration/test_stylization_controls.py has the residual one.
    config.teacher.update(residual=False, min_contrast=0.0, style_weight=250.0)
    config.student.update(width=2, epochs=1, batch_size=4, learning_rate=0.01)
    config.stylized.copies = 2
    config.student.update(stylized_every=2, checkpoint_every=2, validation_episodes=3)
    config.finetune.update(n_way=2, n_shot=(1,), n_query=3, n_episodes=4, epochs=1, augment=False)
    return config
