"""The command `explain`."""

from ccm_gpu.classifier.explanation import occlusion_drops, point_shares, working_image
from ccm_gpu.errors import require
from ccm_gpu.features.poses import pose_name
from ccm_gpu.report.pictures import draw_occlusion, draw_point_shares
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.one_image import claim_picture, describe_query, save_picture
from ccm_gpu.workflows.scoring import open_model, with_targets


def explain(job: Job) -> None:
    destination, model, names = claim_picture(job), open_model(job), job.arguments.labels
    known = [target.name for target in model.targets]
    require(len(names) < 2 and set(names) <= set(known), f"--label must name one of the targets {', '.join(known)}")
    model = with_targets(model, names or known[:1])
    path, described = describe_query(job, model)
    (target,), assessment = model.targets, model.assess(described)
    scores, pose = assessment.scores[0][0], int(assessment.poses[0])
    column, probabilities = int(scores[: len(target.classes)].argmax()), target.verdict(scores[None]).probabilities
    title = f"{target.name}: " * (len(known) > 1) + f"{target.classes[column]}: decision value {scores[column]:.2f}"
    title += "" if probabilities is None else f", confidence {probabilities[0, column]:.2f}"
    title += f", was {pose_name(pose)}" * bool(pose) + ", unfamiliar" * bool(assessment.unfamiliar)
    image = working_image(model, path, pose)
    if found := point_shares(model, path, column, pose):
        title += f" (shares {found.shares.sum():+.2f}, bias {found.bias:+.2f})"
        picture = draw_point_shares(
            image.numpy(), found.points.numpy(), found.words.numpy(), found.shares.numpy(), title
        )
    else:
        picture = draw_occlusion(image.numpy(), occlusion_drops(model, image, column).numpy(), title)
    save_picture(job, destination, picture)
    print(title)
