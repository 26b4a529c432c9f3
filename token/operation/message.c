#include "token/operation/message.h"

#include "common/log.h"

#include <stdlib.h>

struct process {
    const char *name;
    struct operation *model;   /* active from the process's beginning to its end, and never fed */
    struct operation *message; /* in_parts from MESSAGE_BEGIN on */
};

CK_FLAGS message_flags(const struct mechanism *mechanism)
{
    return (mechanism->flags & CKF_SIGN ? CKF_MESSAGE_SIGN | CKF_MULTI_MESSAGE : 0) |
           (mechanism->flags & CKF_VERIFY ? CKF_MESSAGE_VERIFY | CKF_MULTI_MESSAGE : 0);
}

static CK_RV get_inlock(struct session *session, enum function function, struct process *process)
{
    bool signs = function == FUNCTION_SIGN;
    struct operation **model = &session->operations[signs ? PLACE_SIGN_MODEL : PLACE_VERIFY_MODEL];
    struct operation **message = &session->operations[signs ? PLACE_SIGN_MESSAGE : PLACE_VERIFY_MESSAGE];
    if ((!*model && !(*model = calloc(1, sizeof **model))) ||
        (!*message && !(*message = calloc(1, sizeof **message))))
        return fail(CKR_HOST_MEMORY, "no memory for an operation");
    *process = (struct process){ signs ? "C_MessageSignInit" : "C_MessageVerifyInit", *model, *message };
    return CKR_OK;
}

static CK_RV get_active_inlock(struct session *session, enum function function, struct process *process)
{
    CK_RV rv = get_inlock(session, function, process);
    if (rv == CKR_OK && !process->model->mechanism)
        return fail(CKR_OPERATION_NOT_INITIALIZED, "%s must come first", process->name);
    if (rv == CKR_OK && process->message->pending)
        return fail(CKR_OPERATION_ACTIVE, "a message is waiting for C_AsyncComplete");
    return rv;
}

static void end(const struct process *process)
{
    operation_reset(process->message);
    operation_reset(process->model);
}

static CK_RV begin_inlock(struct session *session, enum function function, const CK_MECHANISM *given,
                          CK_OBJECT_HANDLE key)
{
    struct process process;
    CK_RV rv = get_inlock(session, function, &process);
    if (rv != CKR_OK)
        return rv;
    bool active = process.model->mechanism != NULL;
    if (!given) {
        end(&process);
        return active ? CKR_OK : fail(CKR_ARGUMENTS_BAD, "%s: there is no mechanism", process.name);
    }
    if (active && grant_check(session->slot, &process.model->grant) == CKR_OK)
        return fail(CKR_OPERATION_ACTIVE, "%s: the last one has not been finished", process.name);
    end(&process);
    process.model->function = function;
    rv = operation_set_up(session, process.model, given, key);
    if (rv == CKR_OK)
        grant_keep(session->slot, &process.model->grant);
    else
        end(&process);
    return rv;
}

CK_RV message_process_begin(struct session *session, enum function function, const CK_MECHANISM *given,
                            CK_OBJECT_HANDLE key)
{
    pthread_mutex_lock(&session->lock);
    CK_RV rv = begin_inlock(session, function, given, key);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

CK_RV message_process_end(struct session *session, enum function function)
{
    struct process process;
    pthread_mutex_lock(&session->lock);
    CK_RV rv = get_active_inlock(session, function, &process);
    if (rv == CKR_OK)
        end(&process);
    pthread_mutex_unlock(&session->lock);
    return rv;
}

/* A PIN that was given between messages goes to the next one alone. */
static CK_RV start_message(struct session *session, const struct process *process)
{
    struct grant *grant = &process->model->grant;
    CK_RV rv = grant_check(session->slot, grant); /* here, so that a change is looked into only once */
    if (rv == CKR_OK && (rv = operation_copy(process->message, process->model)) == CKR_OK)
        grant->needs_pin = grant->pin_for_each_use;
    return rv;
}

static CK_RV check_order(const struct operation *message, const struct message_call *call)
{
    bool starts = call->type == MESSAGE_WHOLE || call->type == MESSAGE_BEGIN;
    if (starts && message->in_parts)
        return fail(CKR_OPERATION_ACTIVE, "the message in parts has not been finished");
    if (!starts && !message->in_parts)
        return fail(CKR_OPERATION_NOT_INITIALIZED, "no message in parts has been begun");
    return CKR_OK;
}

static CK_RV check_arguments(const struct operation *message, const struct message_call *call)
{
    const struct step *step = &call->step;
    bool lacks_length =
        call->type == MESSAGE_WHOLE && message->function == FUNCTION_SIGN && !step->output.length;
    if (lacks_length || !bytes_exist(call->parameter) || !bytes_exist(step->input) ||
        !bytes_exist(step->signature))
        return fail(CKR_ARGUMENTS_BAD, "a pointer argument for a message is wrong");
    if (call->parameter.size > 0)
        return fail(CKR_MECHANISM_PARAM_INVALID, "%s takes no parameter for each message",
                    message->mechanism->name);
    return CKR_OK;
}

static CK_RV add_part(struct session *session, struct operation *message, struct bytes part)
{
    return operation_run_step(session, message, &(struct step){ .type = STEP_UPDATE, .input = part });
}

/* The part is consumed only once the signature is known to fit, so that the call can be repeated. */
static CK_RV add_last_part(struct session *session, struct operation *message, struct step step)
{
    if (step.output.length && (!step.output.items || *step.output.length < message->max_output))
        return output_reserve(step.output, message->max_output);
    CK_RV rv = add_part(session, message, step.input);
    step.type = STEP_FINAL;
    step.input = (struct bytes){ 0 };
    return rv == CKR_OK ? operation_run_step(session, message, &step) : rv;
}

static CK_RV step_inlock(struct session *session, const struct process *process,
                         const struct message_call *call)
{
    struct operation *message = process->message;
    CK_RV rv = check_order(message, call);
    if (rv == CKR_OK && !message->mechanism)
        rv = start_message(session, process);
    if (rv != CKR_OK)
        return rv;
    if ((rv = check_arguments(message, call)) != CKR_OK) {
        operation_reset(message);
        return rv;
    }
    if (call->type == MESSAGE_BEGIN || call->type == MESSAGE_PART)
        return add_part(session, message, call->step.input);
    if (call->type == MESSAGE_LAST_PART)
        return add_last_part(session, message, call->step);
    struct step step = call->step;
    step.type = STEP_WHOLE;
    return operation_run_step(session, message, &step);
}

CK_RV message_step(struct session *session, enum function function, const struct message_call *call)
{
    struct process process;
    pthread_mutex_lock(&session->lock);
    CK_RV rv = get_active_inlock(session, function, &process);
    if (rv == CKR_OK)
        rv = step_inlock(session, &process, call);
    pthread_mutex_unlock(&session->lock);
    return rv;
}
