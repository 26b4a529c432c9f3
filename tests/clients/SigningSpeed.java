import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.Provider;
import java.security.PublicKey;
import java.security.Security;
import java.security.Signature;
import java.util.concurrent.atomic.LongAdder;

/**
 * A benchmark of SHA256withRSA through SunPKCS11, in slot 0. Java's own RSA verifies one signature in 64, and
 * a wrong one ends the run. The warm-up is as long as the measurement.
 *
 *     GPUHSM_PIN=PIN java SigningSpeed.java MODULE ALIAS THREADS SECONDS
 */
public final class SigningSpeed
{
    private static final int CHECK_EVERY = 64;

    private final Provider token;
    private final PrivateKey privateKey;
    private final PublicKey publicKey;
    private final LongAdder done = new LongAdder();
    private volatile boolean stopped;

    private SigningSpeed(String module, String alias) throws Exception
    {
        String config = "--name = speed\nslotListIndex = 0\nlibrary = \"" + module + "\"";
        token = Security.getProvider("SunPKCS11").configure(config);
        KeyStore store = KeyStore.getInstance("PKCS11", token);
        store.load(null, System.getenv("GPUHSM_PIN").toCharArray());
        privateKey = (PrivateKey)store.getKey(alias, null);
        publicKey = store.getCertificate(alias).getPublicKey();
    }

    private void signUntilStopped(int thread) throws GeneralSecurityException
    {
        Signature signer = Signature.getInstance("SHA256withRSA", token);
        Signature verifier = Signature.getInstance("SHA256withRSA", "SunRsaSign");
        signer.initSign(privateKey);
        verifier.initVerify(publicKey);
        for (long i = thread; !stopped; i++) {
            byte[] message = ByteBuffer.allocate(12).putInt(thread).putLong(i).array();
            signer.update(message);
            byte[] signature = signer.sign();
            done.increment();
            if (i % CHECK_EVERY != 0)
                continue;
            verifier.update(message);
            if (!verifier.verify(signature))
                throw new GeneralSecurityException("a signature is wrong");
        }
    }

    private Thread startThread(int number)
    {
        Thread thread = new Thread(() -> {
            try {
                signUntilStopped(number);
            } catch (GeneralSecurityException | RuntimeException failure) {
                failure.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        });
        thread.start();
        return thread;
    }

    public static void main(String[] arguments) throws Exception
    {
        SigningSpeed speed = new SigningSpeed(arguments[0], arguments[1]);
        Thread[] threads = new Thread[Integer.parseInt(arguments[2])];
        long milliseconds = Math.round(1000 * Double.parseDouble(arguments[3]));
        for (int i = 0; i < threads.length; i++)
            threads[i] = speed.startThread(i);

        Thread.sleep(milliseconds);
        long before = speed.done.sum(), start = System.nanoTime();
        Thread.sleep(milliseconds);
        double rate = (speed.done.sum() - before) * 1e9 / (System.nanoTime() - start);
        speed.stopped = true;
        for (Thread thread : threads)
            thread.join();
        System.out.printf("%d threads: %.0f signatures a second%n", threads.length, rate);
    }
}
